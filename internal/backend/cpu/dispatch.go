package cpu

import "github.com/shoal/shoal/internal/compiler/ir"

func init() {
	routines[ir.Resize] = routine{run: runResize}
}

func runResize(c *call) error {
	x, y := c.args[0].Data, c.results[0].Data
	kept := min(len(x), len(y))
	c.copyUnlessSame(y[:kept], x[:kept])
	clear(y[kept:])
	return nil
}
