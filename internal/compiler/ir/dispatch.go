package ir

const (
	dispatchOpsEnd = recurrentOpsEnd + iota
)

func describeDispatch() {}
