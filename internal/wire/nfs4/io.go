package nfs4

// A Verifier is that of written data, or of a directory's cookies.
type Verifier uint64

// Code encodes or decodes v.
func (v *Verifier) Code(c *Coder) { c.Uint64((*uint64)(v)) }

// ReadArgs is the arguments of READ.
type ReadArgs struct {
	Stateid Stateid
	Offset  uint64
	Count   uint32
}

// Code encodes or decodes a.
func (a *ReadArgs) Code(c *Coder) {
	a.Stateid.Code(c)
	c.Uint64(&a.Offset)
	c.Uint32(&a.Count)
}

// ReadRes is the result of READ, up to the length word of its data.
type ReadRes struct {
	EOF   bool
	Count uint32
}

// Code encodes or decodes r.
func (r *ReadRes) Code(c *Coder) {
	c.Bool(&r.EOF)
	c.Uint32(&r.Count)
}

// A Stability says how far written data has come.
type Stability uint32

// The values of Stability.
const (
	Unstable Stability = iota
	DataSync
	FileSync
)

func (s *Stability) code(c *Coder) {
	word(c, s)
	c.require(*s <= FileSync)
}

// WriteArgs is the arguments of WRITE, up to the length word of its data.
type WriteArgs struct {
	Stateid Stateid
	Offset  uint64
	Stable  Stability
	Count   uint32
}

// Code encodes or decodes a.
func (a *WriteArgs) Code(c *Coder) {
	a.Stateid.Code(c)
	c.Uint64(&a.Offset)
	a.Stable.code(c)
	c.Uint32(&a.Count)
}

// WriteRes is the result of WRITE.
type WriteRes struct {
	Count     uint32
	Committed Stability
	Verifier  Verifier
}

// Code encodes or decodes r.
func (r *WriteRes) Code(c *Coder) {
	c.Uint32(&r.Count)
	r.Committed.code(c)
	r.Verifier.Code(c)
}

// CommitArgs is the arguments of COMMIT. The zero value covers the whole file.
type CommitArgs struct {
	Offset uint64
	Count  uint32
}

// Code encodes or decodes a.
func (a *CommitArgs) Code(c *Coder) {
	c.Uint64(&a.Offset)
	c.Uint32(&a.Count)
}

// RangeArgs is the arguments of ALLOCATE and of DEALLOCATE (RFC 7862 §15.1, §15.4).
type RangeArgs struct {
	Stateid        Stateid
	Offset, Length uint64
}

// Code encodes or decodes a.
func (a *RangeArgs) Code(c *Coder) {
	a.Stateid.Code(c)
	c.Uint64(&a.Offset)
	c.Uint64(&a.Length)
}

// SeekArgs is the arguments of SEEK (RFC 7862 §15.11), which looks for a hole or else for data.
type SeekArgs struct {
	Stateid Stateid
	Offset  uint64
	Hole    bool
}

// Code encodes or decodes a.
func (a *SeekArgs) Code(c *Coder) {
	a.Stateid.Code(c)
	c.Uint64(&a.Offset)
	c.Bool(&a.Hole)
}

// SeekRes is the result of SEEK.
type SeekRes struct {
	EOF    bool
	Offset uint64
}

// Code encodes or decodes r.
func (r *SeekRes) Code(c *Coder) {
	c.Bool(&r.EOF)
	c.Uint64(&r.Offset)
}

// CopyArgs is the arguments of a COPY from the saved file to the current one, within one server (RFC 7862 §15.2).
type CopyArgs struct {
	From, To                    Stateid
	FromOffset, ToOffset, Count uint64
	Consecutive, Synchronous    bool
}

// Code encodes or decodes a.
func (a *CopyArgs) Code(c *Coder) {
	a.From.Code(c)
	a.To.Code(c)
	c.Uint64(&a.FromOffset)
	c.Uint64(&a.ToOffset)
	c.Uint64(&a.Count)
	c.Bool(&a.Consecutive)
	c.Bool(&a.Synchronous)
	c.constant(0) // No other server holds the source.
}

// CopyRes is the result of a synchronous COPY.
type CopyRes struct {
	Count                    uint64
	Committed                Stability
	Verifier                 Verifier
	Consecutive, Synchronous bool
}

// Code encodes or decodes r.
func (r *CopyRes) Code(c *Coder) {
	c.constant(0) // No callback will follow.
	c.Uint64(&r.Count)
	r.Committed.code(c)
	r.Verifier.Code(c)
	c.Bool(&r.Consecutive)
	c.Bool(&r.Synchronous)
}
