package infer

// Limits says how much memory is set aside for generating.
type Limits struct {
	// Context is the most tokens in a prompt and its answer together.
	Context int
	// Sequences is the most answers that are written at once.
	Sequences int
	// CacheTokens is how many tokens those may have in all, or 0 for a whole context each. It counts as at least Context.
	CacheTokens int
}
