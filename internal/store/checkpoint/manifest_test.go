package checkpoint

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/format/box"
	"github.com/shoal/shoal/tensor"
)

func sealed(rest string) []byte { return append(seal([]byte(rest)), rest...) }

func TestEveryBitOfTheManifestIsChecked(t *testing.T) {
	text, err := (&manifest{Version: version, State: state(3)}).encode()
	must(t, err)
	for bit := range 8 * len(text) {
		flipped := slices.Clone(text)
		flipped[bit/8] ^= 1 << (bit % 8)
		if _, err := parseManifest("c", flipped); !errors.Is(err, ErrDamaged) {
			t.Fatalf("flipping bit %d gave %v", bit, err)
		}
	}
}

func TestBadManifests(t *testing.T) {
	for rest, want := range map[string]string{
		`"version": 2, "progress": []}`:                            "c has format version 2",
		`"version": 0}`:                                            "out of range",
		`"version": 1, "files": {"../x": {}}}`:                     `"../x" is not a file in the folder`,
		`"version": 1, "shapes": {"w": [4294967296, 4294967296]}}`: `"w" has shape`,
	} {
		_, err := parseManifest("c", sealed(rest))
		if err == nil || !strings.Contains(err.Error(), want) || errors.Is(err, ErrDamaged) == strings.Contains(want, "2") {
			t.Errorf("%s gave %v, want %q", rest, err, want)
		}
	}
}

func TestChangesAreNamed(t *testing.T) {
	was := Identity{"a": "1", "b": "2", "c": "3"}
	if got := was.Changes(was); got != "" {
		t.Errorf("got %q", got)
	}
	want := "b was 2 and is now 4, c was 3 and is now unset, d was unset and is now 5, and 1 more"
	if got := was.Changes(Identity{"a": "1", "b": "4", "d": "5", "e": "6"}); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

// FuzzManifest seals its input, or the checksum would stop nearly all of it.
func FuzzManifest(f *testing.F) {
	m := manifest{version, state(3), map[string]tensor.Shape{"w": {2, 3}}, map[string]fileSum{"f": {1, "0"}}}
	text, err := m.encode()
	must(f, err)
	f.Add(string(text[sealBytes:]))
	f.Fuzz(func(t *testing.T, rest string) {
		m, err := parseManifest("c", sealed(rest))
		if err != nil {
			return
		}
		once, err := m.encode()
		must(t, err)
		m, err = parseManifest("c", once)
		must(t, err)
		if twice, _ := m.encode(); !slices.Equal(once, twice) {
			t.Errorf("%s came back as %s", once, twice)
		}
	})
}

func FuzzKey(f *testing.F) {
	f.Add("weights/a[0].b[1:3,0:4]", 2, 4)
	f.Fuzz(func(t *testing.T, key string, rows, columns int) {
		shape := tensor.Shape{8, 8}
		_, b, ok := parseKey(key, tensor.Shape{max(0, rows), max(0, columns)})
		if ok && b.Within(shape) && !slices.Equal(b.Intersect(box.Whole(shape)).Size, b.Size) {
			t.Errorf("%q passed as a box of %v", key, shape)
		}
	})
}
