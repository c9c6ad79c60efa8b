package corpus

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/shoal/shoal/internal/format/table"
)

// anySplit holds the files that a card lists without dividing them into splits.
const anySplit = ""

// layOut divides a tree's files into splits as its card says, or else by their names.
func (f finder) layOut(ctx context.Context, t tree) (catalogue, error) {
	card, err := readCard(ctx, t)
	if err != nil {
		return nil, err
	}
	f.config, err = f.choose(card.configs, t.names)
	if err != nil {
		return nil, err
	}
	if card.hasMetadata || t.published {
		t.names = without(t.names, []string{cardFile})
	}
	t.published = t.published || len(card.configs) > 0
	if len(f.config.Files) > 0 {
		return func(split string) (selection, error) { return f.listed(t, split) }, nil
	}
	return f.byNames(t.within(f.config.Dir))
}

// choose returns the configuration that Name asks for. Where there is no card, a folder of that name will do.
func (f finder) choose(configs []config, names []string) (config, error) {
	var known []string
	for _, c := range configs {
		if c.Name == f.Name || f.Name == "" && (len(configs) == 1 || c.Default) {
			return c, nil
		}
		known = append(known, c.Name)
	}
	switch i := slices.Index(known, "default"); {
	case f.Name == "" && i >= 0:
		return configs[i], nil
	case len(configs) > 0 && f.Name == "":
		return config{}, fmt.Errorf("it has several configurations; set name to one of %s", some(known))
	case len(configs) > 0:
		return config{}, fmt.Errorf("there is no configuration %q; set name to one of %s", f.Name, some(known))
	case f.Name == "" || f.Name == "default":
		return config{}, nil
	case len(matching(f.Name+"/**", names)) > 0:
		return config{Dir: f.Name}, nil
	}
	return config{}, fmt.Errorf("there is no configuration or folder %q; remove name, or use data_files", f.Name)
}

// listed selects the files that the card lists for a split.
func (f finder) listed(t tree, split string) (selection, error) {
	globs, divided := f.config.Files[split]
	if !divided {
		globs = f.config.Files[anySplit]
		if len(globs) == 0 {
			return selection{}, noSplit(split, slices.Sorted(maps.Keys(f.config.Files)))
		}
		if err := f.checkWhole(split); err != nil {
			return selection{}, err
		}
	}
	var patterns []string
	for _, glob := range globs {
		patterns = append(patterns, path.Join(f.config.Dir, glob))
	}
	matched, err := matchAll(patterns, t.names)
	if err != nil {
		return selection{}, fmt.Errorf("%s: %w", cardFile, err)
	}
	data := dropIfOthers(filter(matched, func(name string) bool { return isData(name) && !isReadme(name) }), isMarkup)
	if len(data) == 0 {
		return selection{}, noData(matched)
	}
	f.noticeLeftOut(without(matched, data))
	files, err := f.files(data, t.file)
	return selection{files: files, standsIn: !divided}, err
}

// byNames divides a tree by the names of its files, if they are meant to divide it or a split is asked for.
func (f finder) byNames(t tree) (catalogue, error) {
	data := t.data()
	if len(data) == 0 {
		return nil, noData(t.names)
	}
	core := dropIfOthers(data, isPaperwork)
	if slices.ContainsFunc(core, isTableFile) {
		core = dropIfOthers(core, isMarkup)
	}
	d, intent := findSplits(core, t.published)
	return func(split string) (selection, error) {
		names := d.files(split)
		// Many configs say "split: train" out of habit, so that alone does not divide a folder of notes.
		asked := f.Split != "" && len(names) > 0 && (split != trainSplit || intent == ifAsked)
		switch {
		case intent != meant && !asked:
			return f.whole(t, data, d, split)
		case len(names) == 0:
			return selection{}, noSplit(split, d.splits())
		}
		read := f.ofOneFormat(names)
		unread := without(t.names, read)
		if t.published || d.isPaired() && isTableFile(read[0]) { // It is plain that the other splits are not read.
			unread = without(unread, without(d.marked(), names))
		}
		f.noticeLeftOut(unread)
		files, err := f.files(read, t.file)
		return selection{files: files, standsIn: intent != meant}, err
	}, nil
}

// whole selects all the data of a tree that has no splits, whatever the marks in its names.
func (f finder) whole(t tree, data []string, marks division, split string) (selection, error) {
	if err := f.checkWhole(split); err != nil {
		return selection{}, err
	}
	hasTables := slices.ContainsFunc(data, isTableFile)
	if hasTables && f.format != table.Text {
		data = dropIfOthers(data, isPaperwork)
	}
	if t.published || f.format != "" {
		data = f.ofOneFormat(data)
	}
	data = withoutCopies(data)
	f.noticeLeftOut(without(t.names, data))
	if marked := marks.firm().marked(); len(marked) > 0 {
		f.Notice(fmt.Sprintf("%s: the names of its files do not divide it into splits, so %s are read with the others; "+
			"to choose files, list them under data_files", f.Path, some(marked)))
	}
	files, err := f.files(data, t.file)
	main := mainFormat(data)
	for i, file := range files {
		// Only its columns tell whether a file among those of another format is data.
		if format := formatOf(data[i]); hasTables && f.format == "" && (format != main || !isTable(main)) {
			file.passOver = f.Notice
		}
	}
	return selection{files: files, standsIn: true}, err
}

// checkWhole refuses to let data that has no splits stand for one that was asked for, other than the training split.
func (f finder) checkWhole(split string) error {
	if f.Split == "" || split == trainSplit || split == "all" {
		return nil
	}
	return fmt.Errorf("there is no split %q, since its files are not divided into splits; name a file of that split as "+
		"the path, or take a slice such as train[-10%%:], or remove split to read all of it", split)
}

func noSplit(split string, known []string) error {
	return fmt.Errorf("there is no split %q; set split to one of %s, or list the files under data_files",
		split, some(known))
}

func (f finder) noticeLeftOut(names []string) {
	names = slices.DeleteFunc(names, isHiddenPath)
	if len(names) > 0 {
		f.Notice(fmt.Sprintf("%s: left out %s because of their names or formats; to read them, list them under data_files",
			f.Path, some(names)))
	}
}
