package opcases

var routed = []Case{}
