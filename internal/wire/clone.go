package wire

// Size returns how many bytes of the frame a command refers to.
func (c *Command) Size() int {
	size := len(c.Remark) + len(c.Body)
	for _, f := range c.Fields {
		size += len(f.Name) + len(f.Value)
	}
	return size
}

// Clone returns a copy that outlives the frame.
func (c *Command) Clone() *Command {
	storage := make([]byte, 0, c.Size())
	keep := func(b []byte) []byte {
		storage = append(storage, b...)
		return storage[len(storage)-len(b) : len(storage) : len(storage)]
	}
	clone := &Command{Header: c.Header, Remark: keep(c.Remark), Body: keep(c.Body), Fields: make([]Field, len(c.Fields))}
	for i, f := range c.Fields {
		clone.Fields[i] = Field{keep(f.Name), keep(f.Value)}
	}
	return clone
}
