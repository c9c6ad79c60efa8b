package engine

// WithBlocks returns the device with attention and the loss in blocks of that many rows, so that a small test has many.
func (d Device) WithBlocks(rows int) Device { return Device{d.xla.WithBlocks(rows)} }
