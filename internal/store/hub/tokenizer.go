package hub

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
)

const (
	tokenizerFile = "tokenizer.json"
	// TemplateFolder holds a model's chat templates other than the default one.
	TemplateFolder = "additional_chat_templates/"
	maxTemplates   = 100
)

// olderForms only repeat what tokenizer.json says, so Python is often told not to download them.
var olderForms = []string{"vocab.json", "merges.txt", "tokenizer.model"}

// TokenizerFiles returns the names of the files that can make up a tokenizer, but for its additional chat templates.
func TokenizerFiles() []string {
	return []string{
		tokenizerFile, "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
		"vocab.json", "merges.txt", "tokenizer.model", "chat_template.jinja",
	}
}

// TemplateFiles returns the names, with slashes, of the additional chat templates in the model folder dir.
func TemplateFiles(dir string) []string {
	names, _ := fs.Glob(os.DirFS(dir), TemplateFolder+"*.jinja") // The pattern is valid.
	return names
}

// fetchSideFiles fetches those of a model's tokenizer files, chat templates and generation config that exist.
func (s *snapshot) fetchSideFiles(ctx context.Context, p patience) error {
	templates, err := s.templates(ctx, p)
	if err != nil {
		return err
	}
	var uncached []string
	for _, name := range slices.Concat(TokenizerFiles(), []string{"generation_config.json"}, templates) {
		spare := slices.Contains(olderForms, name) && isFile(s.path(tokenizerFile))
		needed := slices.Contains(s.listing, name) && !spare
		err := s.fetch(ctx, name)
		if errors.Is(err, errUncached) && (needed || name == tokenizerFile) {
			err = s.insist(func() error { return s.fetch(ctx, name) })
		}
		switch {
		case errors.Is(err, errUncached) && !needed:
			uncached = append(uncached, name)
		case err != nil && !errors.Is(err, errNoFile):
			return err
		}
	}
	if len(uncached) > 0 {
		s.client.Notice(fmt.Sprintf("%s: the Hub cannot be asked for these files, which are not cached, so they are "+
			"taken not to exist: %s", s.id, strings.Join(uncached, ", ")))
	}
	return nil
}

// templates returns the names of the additional chat templates that the commit may have.
func (s *snapshot) templates(ctx context.Context, p patience) ([]string, error) {
	if s.listing == nil && s.unreachable == nil {
		commit, names, err := s.list(ctx, s.commit, p)
		if err != nil || commit != s.commit || !slices.Contains(names, configFile) {
			// A mirror need not list a model's files. This is the one such template that training uses.
			return []string{TemplateFolder + "tool_use.jinja"}, ctx.Err()
		}
		s.listing = names
		// It is not saved as a tree. That would make huggingface_hub refuse, offline, a snapshot that lacks only such
		// files as README.md, and so make transformers overlook these very templates.
		_ = placeJSON(s.namesPath(), names)
	}
	templates := slices.DeleteFunc(slices.Clone(s.listing), func(name string) bool {
		folder, file := path.Split(name)
		return folder != TemplateFolder || path.Ext(file) != ".jinja" || !isRelativeName(name)
	})
	if len(templates) > maxTemplates {
		return nil, fmt.Errorf("it has more than the limit of %d files in %s", maxTemplates, TemplateFolder)
	}
	return templates, nil
}
