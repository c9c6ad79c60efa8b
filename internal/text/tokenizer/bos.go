package tokenizer

// SpareBOS returns how many ids to cut from the start of a sequence so that it begins with at most one BOS. A text that
// spells its own BOS gets a second from most tokenizers and templates.
func SpareBOS(t interface{ BOS() (int32, bool) }, ids []int32) (n int) {
	bos, ok := t.BOS()
	for ok && n+1 < len(ids) && ids[n] == bos && ids[n+1] == bos {
		n++
	}
	return n
}
