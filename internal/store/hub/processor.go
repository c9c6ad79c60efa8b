package hub

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// ProcessorTemplateFile is where older multimodal models keep their chat template.
const ProcessorTemplateFile = "chat_template.json"

// ProcessorFiles returns the names of the files that tell transformers how to prepare a model's images, video and sound.
func ProcessorFiles() []string {
	return []string{
		"processor_config.json", "preprocessor_config.json", "video_preprocessor_config.json", ProcessorTemplateFile,
	}
}

// FetchProcessor adds those of a Hub model's ProcessorFiles that exist to Dir. For a local model it does nothing.
func (m *Model) FetchProcessor(ctx context.Context) error {
	s := m.snapshot
	if s == nil {
		return nil
	}
	for _, name := range ProcessorFiles() {
		switch err := s.fetch(ctx, name); {
		case err == nil, errors.Is(err, errNoFile):
		case !errors.Is(err, errUncached):
			return fmt.Errorf("model %s: %w", s.id, err)
		case s.listing == nil || slices.Contains(s.listing, name):
			s.client.Notice(fmt.Sprintf("%s: the Hub cannot be asked for %s, which is not cached, so a saved model "+
				"will lack it", s.id, name))
		}
	}
	return nil
}
