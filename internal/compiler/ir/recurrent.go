package ir

const (
	recurrentOpsEnd = routedOpsEnd + iota
)

func describeRecurrent() {}
