package cpu

func init() {
	// routines[ir.X] = routine{...}
}
