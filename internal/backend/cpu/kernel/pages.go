package kernel

// Pages says where sequences keep their tokens in a cache.
type Pages struct {
	// Size is the number of tokens in a page.
	Size, Width int
	// Table is [Sequences, Width]. A single sequence has all of a call's tokens, and otherwise each has one.
	Sequences int
	Table     []int32
}

// Of returns the pages of a token's sequence.
func (p *Pages) Of(token int) []int32 {
	return p.Table[sequenceOf(token, p.Sequences)*p.Width:][:p.Width]
}

// find returns the page that holds a position of a token's sequence, and the place in it.
func (p *Pages) find(token, position int) (page, place int) {
	return int(p.Of(token)[position/p.Size]), position % p.Size
}

func sequenceOf(token, sequences int) int { return min(token, sequences-1) }

// tokensOf returns a sequence's part of that many tokens.
func tokensOf(sequence, sequences, tokens int) tokenRun {
	if sequences == 1 {
		return tokenRun{0, tokens}
	}
	return tokenRun{sequence, 1}
}

// copySpread copies the elements of src to every stride-th element of dst.
func copySpread(dst, src Buf, stride int) {
	if src.DType.Size() == 2 {
		spread(view[uint16](dst.Data), view[uint16](src.Data), stride)
	} else {
		spread(view[uint32](dst.Data), view[uint32](src.Data), stride)
	}
}

func spread[T any](dst, src []T, stride int) {
	for i, x := range src {
		dst[i*stride] = x
	}
}
