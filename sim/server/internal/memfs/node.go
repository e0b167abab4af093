package memfs

// A Node is one machine that serves an FS. All nodes see the same data, but an UNSTABLE WRITE lies in the memory of
// the node that took it: only that node's COMMIT makes it stable, and only that node's crash loses it.
type Node struct {
	*FS
	verifier uint64 // The FS's lock guards it.
}

// NewNode adds a node with the given write verifier. All nodes must be added before the first WRITE.
func (fs *FS) NewNode(verifier uint64) *Node {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	fs.nodes++
	return &Node{FS: fs, verifier: verifier}
}

// Crash loses whatever was written UNSTABLE at the node and not committed there, and changes its write verifier.
func (node *Node) Crash() {
	node.mu.Lock()
	defer node.mu.Unlock()
	node.verifier++
	for _, n := range node.inodes {
		node.used -= n.content.used
		n.content.lose(node)
		node.used += n.content.used
	}
}
