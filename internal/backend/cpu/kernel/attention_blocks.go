package kernel

import "fmt"

// tokenRun is consecutive tokens.
type tokenRun struct{ first, count int }

func (r tokenRun) end() int { return r.first + r.count }

// block returns the part of r that is in the block at a token.
func (r tokenRun) block(first int) tokenRun {
	return tokenRun{first, min(attentionBlock, r.end()-first)}
}

// within returns the part of r that lies in other.
func (r tokenRun) within(other tokenRun) tokenRun {
	first := max(r.first, other.first)
	return tokenRun{first, max(0, min(r.end(), other.end())-first)}
}

// A tokenBlock is the queries of a tile, and equally its keys.
type tokenBlock struct {
	tokenRun
	// seen is the keys that any of the queries sees: those that a branch takes from its trunk, and then those of the block's
	// own trunk or branch. Each run starts with a block.
	seen [2]tokenRun
}

func (b *tokenBlock) sees(keys tokenRun) bool {
	return b.seen[0].within(keys).count+b.seen[1].within(keys).count > 0
}

// findBlocks checks the layout, and cuts each trunk, branch and chunk into blocks from its start.
func (a *attention) findBlocks() {
	if a.KVHeads <= 0 || a.Heads%a.KVHeads != 0 {
		panic(fmt.Sprintf("kernel: %d heads cannot share %d key and value heads", a.Heads, a.KVHeads))
	}
	positions := a.Positions[:a.Tokens:len(a.Positions)]
	if err := CheckPositions(positions, a.Branches); err != nil {
		panic("kernel: " + err.Error())
	}
	var trunk, start int
	var shared tokenRun
	for token, position := range positions {
		if position == 0 {
			trunk = token
		}
		if before := a.inChunk(token); before == 0 || position != positions[token-1]+1 {
			start, shared = token, tokenRun{trunk + int(position) - before, before}
		}
		if (token-start)%attentionBlock == 0 {
			own := tokenRun{start, token - start}
			seen := [2]tokenRun{a.inWindow(shared, own.count), a.inWindow(own, 0)}
			a.blocks = append(a.blocks, tokenBlock{tokenRun{first: token}, seen})
		}
		last := &a.blocks[len(a.blocks)-1]
		last.count++
		last.seen[1].count++
	}
}

// inWindow drops the blocks of keys that are too far from a query, which has gap tokens between them and itself.
func (a *attention) inWindow(keys tokenRun, gap int) tokenRun {
	if a.Window == 0 {
		return keys
	}
	hidden := min(keys.count, max(0, keys.count+gap-(a.Window-1)))
	if hidden < keys.count {
		hidden -= hidden % attentionBlock
	}
	return tokenRun{keys.first + hidden, keys.count - hidden}
}

// inChunk returns a token's position in its chunk.
func (a *attention) inChunk(token int) int {
	return KeysInReach(int(a.Positions[token]), 0, a.Chunk) - 1
}

// CheckPositions returns an error unless positions count up from 0 in each document. With branches they may also start again
// from anywhere in the document's trunk, or just after it.
func CheckPositions(positions []int32, branches bool) error {
	var next, trunk int32
	var inTrunk bool
	for token, position := range positions {
		switch {
		case position == 0:
			inTrunk = true
		case position == next:
		case !branches:
			return fmt.Errorf("token %d has position %d; positions count up from 0 in each document", token, position)
		case position < 0 || position > trunk:
			return fmt.Errorf("token %d has position %d; a branch must start within its document's trunk", token, position)
		default:
			inTrunk = false
		}
		next = position + 1
		if inTrunk {
			trunk = next
		}
	}
	return nil
}
