package weights

import (
	"bytes"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"path/filepath"
	"strings"

	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/internal/format/pyjson"
	"github.com/shoal/shoal/internal/model/family"
)

// BaseFolder is where an adapter's folder keeps a base model that exists nowhere else.
const BaseFolder = "base"

// HasBase reports whether the output is an adapter whose base model PEFT could not get from base_model, because the
// weights were drawn at random or config.json was changed.
func (o Output) HasBase() bool { return o.adapter != nil && (o.random || o.overridden()) }

// overridden reports whether overrides_of_model_config changes what the trained model computes.
func (o Output) overridden() bool {
	if len(o.model.Spec.Overrides) == 0 {
		return false
	}
	stored, _ := pyjson.Read(filepath.Join(o.model.Base.Dir, family.ConfigFile)) // failing that, every override counts
	for name, value := range o.model.Spec.Overrides {
		idle := name == "use_cache" || name == "quantization_config" ||
			strings.HasSuffix(name, "dropout") || strings.HasSuffix(name, "_pdrop")
		wanted, _ := json.Marshal(value) // it was read as a JSON value
		if !idle && !sameJSON(wanted, stored[name]) {
			return true
		}
	}
	return false
}

func sameJSON(a, b jsontext.Value) bool {
	return a.Canonicalize() == nil && b.Canonicalize() == nil && bytes.Equal(a, b)
}

func (o Output) base() Output {
	o.adapter = nil
	return o
}

// writeBase writes the base model inside dir, and returns an adapter config that names it.
func (o Output) writeBase(ctx context.Context, dir, home string) (adapterConfig []byte, err error) {
	home, err = filepath.Abs(filepath.Join(home, BaseFolder))
	if err != nil {
		return nil, err
	}
	dir = filepath.Join(dir, BaseFolder)
	if err := durable.MkdirAll(o.disk, dir); err != nil {
		return nil, err
	}
	return o.adapter.Config(home, ""), o.base().Write(ctx, dir, home, nil)
}
