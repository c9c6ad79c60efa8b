package xla

func addRoutedForms() {}
