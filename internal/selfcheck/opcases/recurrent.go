package opcases

var recurrent = []Case{}
