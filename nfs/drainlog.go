package nfs

// A drain records that the write queue of a file became empty. Each drain points to the next, and the inode table
// keeps only the latest, so the list is only as long as some caller still needs it.
//
// A caller that learns a file's handle and attributes from one reply cannot flush that file beforehand. The list
// tells it whether data reached the server while the reply was on its way, even if the file has been closed since.
type drain struct {
	file Handle
	next *drain // guarded by the table
}

// mark returns the present end of the list, for writtenSince.
func (t *inodeTable) mark() *drain {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.lastDrain == nil {
		t.lastDrain = new(drain)
	}
	return t.lastDrain
}

func (t *inodeTable) noteDrain(file Handle) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.lastDrain != nil {
		t.lastDrain.next = &drain{file: file}
		t.lastDrain = t.lastDrain.next
	}
}

// writtenSince reports whether file has had data in its queue at any time since the mark.
func (c *Client) writtenSince(mark *drain, file Handle) bool {
	if c.Handles().UnflushedEnd(file) > 0 {
		return true
	}
	c.inodes.mu.Lock()
	defer c.inodes.mu.Unlock()
	for d := mark.next; d != nil; d = d.next {
		if d.file == file {
			return true
		}
	}
	return false
}
