package dataset

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/shoal/shoal/internal/base/mapped"
	"github.com/shoal/shoal/internal/data/corpus"
)

// maxRows lets a row's index fit 32 bits.
const maxRows = math.MaxInt32

// errEnough ends the reading of a recipe that has reached its limit.
var errEnough = errors.New("enough rows")

// A recipe says how to make one store: the training and validation rows, or a test set.
type recipe struct {
	spec   *Spec
	inputs []input
	limit  Limit
}

// An input is a source whose files have been found.
type input struct {
	Source
	records *corpus.Corpus
	asked   bool // its rows keep their questions
}

func (r *recipe) limited() bool { return r.limit != Limit{} }

func (r *recipe) makeInMemory(ctx context.Context) (*store, error) {
	var out, index bytes.Buffer
	if err := r.write(ctx, newStoreWriter(&out, &index, &index)); err != nil {
		return nil, err
	}
	return openStore(mapped.Of(bytes.Clone(out.Bytes()))) // without the room that the buffer had to grow
}

// write makes the rows and writes the whole store.
func (r *recipe) write(ctx context.Context, w *storeWriter) (err error) {
	formats := make([]format, len(r.inputs))
	for i, in := range r.inputs {
		formats[i], err = newFormat(in.Source, r.spec)
		if err != nil {
			return fmt.Errorf("data set %s: %w", in.Path, err)
		}
	}
	w.Kind, w.Columns = r.spec.Kind, r.spec.columns()
	w.Noted = slices.ContainsFunc(r.inputs, func(in input) bool { return in.asked })
	w.Accounts = make([]Account, len(r.inputs))
	c := collector{recipe: r, storeWriter: w, earlier: map[rowHash]struct{}{}}
	for i, in := range r.inputs {
		c.account, c.seen = &w.Accounts[i], 0
		err := convertAll(ctx, in, formats[i], r.spec, c.collect)
		if err != nil && !errors.Is(err, errEnough) {
			return err
		}
		if err := in.checkSeen(c.seen); err != nil && c.account.Read.Rows > 0 {
			return fmt.Errorf("data set %s: %w", in.Path, err)
		}
		w.FromText = w.FromText || in.Type != ""
		if err != nil {
			break
		}
	}
	w.Witnesses, err = r.witnesses(ctx)
	if err != nil {
		return err
	}
	return asCacheError(w.finish())
}

// A collector takes blocks in file order, and settles all that depends on the rows before.
type collector struct {
	*recipe
	*storeWriter
	account *Account // of the source that is being read
	seen    uint     // as in a block, but for all of that source
	earlier map[rowHash]struct{}
	tokens  int // in the kept rows
	longest int // no kept row has more tokens
}

type rowHash [16]byte

func (c *collector) collect(b *block) error {
	c.seen, c.FromText = c.seen|b.seen, c.FromText || b.fromText
	c.Parts = c.Parts.with(b.parts)
	rest := b.words
	for _, d := range b.rows {
		words := rest[:d.bytes]
		rest = rest[d.bytes:]
		if d.fate == kept && c.spec.Deduplicate && c.repeats(d, words) {
			d.fate = duplicate
		}
		c.account.add(d)
		c.longest = max(c.longest, min(d.length, c.spec.SequenceLen))
		if d.fate != kept {
			continue
		}
		if c.Rows >= maxRows-1 {
			return fmt.Errorf("there are more than the limit of %d rows; take a slice with split", maxRows-1)
		}
		if err := c.add(d, words); err != nil {
			return err
		}
		c.tokens += int(d.tokens)
		if c.enough() {
			return errEnough
		}
	}
	return nil
}

// repeats reports whether it has seen a row before.
func (c *collector) repeats(d draft, words []byte) bool {
	sum := sha256.Sum256(words)
	if c.Kind == Prompts { // The rewards may tell two rows with one prompt apart.
		sum = sha256.Sum256(append(sum[:], d.note.content()...))
	}
	key := rowHash(sum[:])
	key[0] ^= byte(len(words) / int(d.tokens)) // Ids with a run of labels are not a row of twice the length.
	_, seen := c.earlier[key]
	c.earlier[key] = struct{}{}
	return seen
}

// enough reports whether the limit is reached, whichever rows are then held out for validation.
func (c *collector) enough() bool {
	if !c.limited() {
		return false
	}
	held := heldOut(c.spec.ValSetSize, c.Rows)
	if c.limit.PackedLen == 0 {
		return c.Rows-held >= c.limit.Rows
	}
	return c.Rows > held && (c.tokens-held*c.longest)/max(c.limit.PackedLen, c.longest) >= c.limit.Rows
}
