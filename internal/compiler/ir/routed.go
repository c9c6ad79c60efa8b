package ir

const (
	routedOpsEnd = coreOpsEnd + iota
)

func describeRouted() {}
