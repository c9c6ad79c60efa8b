package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// maxProblems keeps the error readable when the file is not a config at all.
const maxProblems = 30

type problem struct {
	at  place
	key string
	err error
}

// problems collects what is wrong with a config, in the order that it is found.
type problems []problem

func (p *problems) add(at place, key string, err error) { *p = append(*p, problem{at, key, err}) }

// concern reports whether one of keys already has a problem, which would make a further check mislead.
func (p problems) concern(keys ...string) bool {
	return slices.ContainsFunc(p, func(q problem) bool { return slices.Contains(keys, q.key) })
}

// err joins the problems: those of the YAML's lines in order, then the others. It is nil if there are none.
func (p problems) err() error {
	rank := func(q problem) int {
		if q.at.flag || q.at.line == 0 || q.at.key != "" {
			return maxExact
		}
		return q.at.line
	}
	shown := p[:min(len(p), maxProblems)]
	slices.SortStableFunc(shown, func(a, b problem) int { return cmp.Compare(rank(a), rank(b)) })
	var errs []error
	for _, q := range shown {
		errs = append(errs, q.err)
	}
	if len(p) > maxProblems {
		errs = append(errs, fmt.Errorf("and %d more problems", len(p)-maxProblems))
	}
	return errors.Join(errs...)
}

// fail records err, unless it is nil, as a problem with key.
func (d *decoder) fail(key string, err error) {
	if err != nil {
		d.failAt(d.placeOf(key), key, err)
	}
}

func (d *decoder) failAt(at place, key string, err error) {
	d.problems.add(at, key, at.errorf(key, "%w", err))
}

// skipped holds the keys that share one warning.
type skipped struct {
	keys   []string
	reason string
}

func (d *decoder) skip(key, reason string) {
	i := slices.IndexFunc(d.skipped, func(s skipped) bool { return s.reason == reason })
	if i < 0 {
		i, d.skipped = len(d.skipped), append(d.skipped, skipped{reason: reason})
	}
	d.skipped[i].keys = append(d.skipped[i].keys, key)
}

// noEffect starts a notice that lists idle keys.
const noEffect = "ignoring settings that have no effect on this run: "

// idleIfSet notes that the other settings leave keys without effect.
func (d *decoder) idleIfSet(keys ...string) {
	for _, key := range keys {
		if d.IsSet(key) {
			d.idle = append(d.idle, key)
		}
	}
}

func (d *decoder) notice(key, message string) {
	d.Notices = append(d.Notices, d.Errorf(key, "%s", message).Error())
}

func (d *decoder) noticeOffload(key string) {
	const message = "nothing is offloaded: all state stays on the device that trains"
	d.OffloadNotices = append(d.OffloadNotices, d.Errorf(key, message).Error())
}

// publishRemarks turns the idle keys into one notice, and the skipped ones into a warning for each reason.
func (d *decoder) publishRemarks() {
	if len(d.idle) > 0 {
		d.notice("", noEffect+strings.Join(d.idle, ", "))
	}
	for _, s := range d.skipped {
		d.Warnings = append(d.Warnings, d.places[s.keys[0]].errorf(strings.Join(s.keys, ", "), "%s", s.reason).Error())
	}
}
