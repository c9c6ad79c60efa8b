package xla

import "github.com/shoal/shoal/internal/compiler/ir"

func addRecurrentForms() {
	forms[ir.Conv] = form{several: (*lowering).conv}
	forms[ir.ConvGrad] = form{several: (*lowering).convGrad}
	forms[ir.Scan] = form{several: (*lowering).scan, scratch: scanScratch}
	forms[ir.ScanGrad] = form{several: (*lowering).scanGrad, scratch: scanScratch}
}
