package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
)

// A Dataset is one commit of a data set on the Hub.
type Dataset struct {
	Commit string
	Files  []string // sorted, with slashes; offline, some may not be in the cache

	snapshot *snapshot
}

// ResolveDataset lists the files of a data set at a branch, tag or commit ("" means main). It downloads none.
func ResolveDataset(ctx context.Context, id, revision string, options Options) (*Dataset, error) {
	if !IsRepoID(id) {
		return nil, errors.New("not a Hub id like tatsu-lab/alpaca")
	}
	c, err := newClient(options.WithDefaults())
	if err != nil {
		return nil, err
	}
	c.offlineBy = cmp.Or(c.offlineBy, firstIfTrue(c.Getenv, "HF_DATASETS_OFFLINE"))
	s, err := c.newSnapshot(c.repo("datasets", id, "datasets/"+id), revision)
	if err != nil {
		return nil, err
	}
	s.streamed = true
	p := patient
	if s.listing != nil {
		p = hasty
	}
	commit, names, err := s.list(ctx, s.revision, p)
	if err != nil {
		names = s.cachedFiles()
	}
	if err := s.settle("files", s.listing != nil || len(names) > 0, commit, err); err != nil {
		return nil, err
	}
	switch {
	case s.unreachable == nil:
		s.saveListing(ctx, names)
	case s.listing != nil:
		names = s.listing
	default:
		c.Notice(fmt.Sprintf("%s: the Hub cannot be asked for the list of files, so the data set is "+
			"taken to have only the %d files that are cached", id, len(names)))
		names = withMissingShards(names)
	}
	return &Dataset{Commit: s.commit, Files: names, snapshot: s}, nil
}

// Fetch returns the path of one of the files, which it downloads unless it is in the cache.
func (d *Dataset) Fetch(ctx context.Context, name string) (string, error) {
	s := d.snapshot
	return s.path(name), s.insist(func() error { return s.fetch(ctx, name) })
}

// saveListing records the commit and its files for use without a network. A read-only cache does without.
func (s *snapshot) saveListing(ctx context.Context, names []string) {
	if s.listing == nil {
		s.listing = names
		if placeJSON(s.namesPath(), names) != nil {
			return
		}
		s.saveTree(ctx)
	}
	_ = s.saveRef()
}

var shardName = regexp.MustCompile(`^(.*\D)(\d{5})-of-(\d{5})(\D.*)$`)

// withMissingShards adds to some sorted names the first that is missing from each numbered series, so that reading
// fails there instead of passing over it. A series may count from 0 or from 1.
func withMissingShards(names []string) []string {
	type series struct{ prefix, total string }
	numbers, suffixes := map[series][]int{}, map[series]string{}
	for _, name := range names {
		if m := shardName.FindStringSubmatch(name); m != nil {
			n, _ := strconv.Atoi(m[2])
			s := series{m[1], m[3]}
			numbers[s], suffixes[s] = append(numbers[s], n), m[4]
		}
	}
	for s, present := range numbers {
		present = slices.Compact(present)
		total, _ := strconv.Atoi(s.total)
		if len(present) >= total {
			continue
		}
		missing := 0
		if slices.Contains(present, total) {
			missing = 1
		}
		for _, n := range present {
			if n == missing {
				missing++
			}
		}
		names = append(names, fmt.Sprintf("%s%05d-of-%s%s", s.prefix, missing, s.total, suffixes[s]))
	}
	slices.Sort(names)
	return names
}
