package dataset

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"time"

	"github.com/shoal/shoal/internal/data/corpus"
	"github.com/shoal/shoal/internal/store/hub"
	"github.com/shoal/shoal/internal/text/chat"
)

const (
	// storeVersion must change with the store's layout, and with the rows that given files and settings make.
	storeVersion = 4

	// headBytes is how much of a source tells its cache entries apart when it may not be read to its end.
	headBytes = 64 << 10
)

// key returns the name of the recipe's cache entry: a hash of everything that decides its rows. It is empty if some of
// that cannot be known beforehand.
func (r *recipe) key(ctx context.Context) (string, error) {
	s := r.spec
	facts := []any{
		storeVersion, release(), s.SequenceLen, s.pieceLen(), s.VocabSize, cmp.Or(s.Excess, Drop), s.TrainOnInputs, s.Deduplicate,
		s.Kind, s.Columns,
	}
	extent := int64(math.MaxInt64)
	if r.limited() {
		facts, extent = append(facts, r.limit, s.ValSetSize), headBytes // Witnesses vouch for the rest.
	}
	for _, in := range r.inputs {
		content, err := in.records.Fingerprint(ctx, extent)
		if errors.Is(err, corpus.ErrStream) {
			return "", nil
		} else if err != nil {
			return "", err
		}
		undated := in.Chat // or a template that shows no date would get a new entry each day
		undated.Date = time.Time{}
		facts = append(facts, content, in.Type, in.Field, in.Custom, in.IgnoreColumns, undated, hashTemplate(in.Chat.Jinja))
		facts = append(facts, in.Answers, in.Steps, in.Top)
		if s.Kind != Texts || in.asked { // Its account names the file of a dropped row, and a question names its own.
			facts = append(facts, in.SkipUnusable, in.Path, in.DataFiles)
		}
		if in.asked {
			facts = append(facts, "asked", in.Transform != nil)
		}
		if in.Type == ChatTemplate || in.Type == "" && (judgesAnswers(s.Kind) || s.Kind == Prompts) {
			facts = append(facts, chat.ShownDate(s.TokenizerDir, in.Chat))
		}
	}
	if s.LoadTokenizer != nil { // Even rows with no type may turn out to need it.
		if s.TokenizerDir == "" {
			return "", nil
		}
		files, err := hashTokenizer(s.TokenizerDir)
		if err != nil {
			return "", err
		}
		facts = append(facts, files, s.TokenizerEdits)
	}
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%#v", facts))), nil
}

// release returns the version of this module, since a later one may correct a tokenizer or a built-in template.
func release() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range slices.Concat(info.Deps, []*debug.Module{&info.Main}) {
			if module.Path == "github.com/shoal/shoal" {
				return module.Version
			}
		}
	}
	return ""
}

// hashTokenizer returns the SHA-256 of each file that may bear on the tokenizer in dir or on its chat template.
func hashTokenizer(dir string) (map[string][]byte, error) {
	sums := map[string][]byte{}
	configs := []string{"config.json", "generation_config.json"}
	for _, name := range slices.Concat(hub.TokenizerFiles(), configs, hub.TemplateFiles(dir)) {
		var err error
		sums[name], err = hashFile(filepath.Join(dir, name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return sums, nil
}

// hashTemplate returns the SHA-256 of the file that chat_template_jinja names, or nil if it is the template itself.
func hashTemplate(jinja string) []byte {
	if info, err := os.Stat(jinja); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	sum, _ := hashFile(jinja) // What cannot be read makes no entry.
	return sum
}

func hashFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	sum := sha256.New()
	_, err = io.Copy(sum, file)
	return sum.Sum(nil), errors.Join(err, file.Close())
}

// A witness tells whether the part of a source that was read is still the same.
type witness struct {
	Extent      int64
	Fingerprint string
}

// witnesses returns those of a limited recipe that has been read.
func (r *recipe) witnesses(ctx context.Context) (witnesses []witness, err error) {
	if !r.limited() {
		return nil, nil
	}
	for _, in := range r.inputs {
		w := witness{Extent: in.records.Extent()}
		w.Fingerprint, err = in.records.Fingerprint(ctx, w.Extent)
		if err != nil && !errors.Is(err, corpus.ErrStream) {
			return nil, err
		}
		witnesses = append(witnesses, w)
	}
	return witnesses, nil
}

// confirms reports whether an entry with the recipe's key has its rows. That is never known of a transform, which may read
// anything, so its entry only keeps the rows out of memory.
func (r *recipe) confirms(ctx context.Context, witnesses []witness) bool {
	if slices.ContainsFunc(r.inputs, func(in input) bool { return in.Transform != nil }) {
		return false
	}
	return !r.limited() || slices.EqualFunc(r.inputs, witnesses, func(in input, w witness) bool {
		now, err := in.records.Fingerprint(ctx, w.Extent)
		return err == nil && now == w.Fingerprint
	})
}
