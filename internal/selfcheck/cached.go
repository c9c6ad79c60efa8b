package selfcheck

import "github.com/shoal/shoal/tensor"

// cachedProgram starts a program twice, so that the second comes from the disk. If that does not load, the device warns.
func cachedProgram(t *Trial) error {
	dtype := tensor.Float32
	if t.device.HasBFloat16() {
		dtype = tensor.BFloat16 // for the sake of cuDNN's kernels
	}
	for range 2 {
		if err := (attentionTest{heads: 1, kvHeads: 1, size: 64, bounded: true}).graphTest(dtype).run(t); err != nil {
			return err
		}
	}
	return nil
}
