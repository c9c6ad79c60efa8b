package xla

func addDispatchForms() {}
