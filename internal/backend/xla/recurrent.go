package xla

func addRecurrentForms() {}
