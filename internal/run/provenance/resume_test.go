package provenance

import (
	"slices"
	"testing"
)

func TestANewKeyAtItsDefaultIsNoChange(t *testing.T) {
	earlier := Record{Settings: map[string]string{"seed": "42"}}
	now := Record{Settings: map[string]string{"seed": "42", "quantize_moe_experts": "false", "sample_packing": "true"}}
	if got, want := now.changedSince(earlier), []string{"sample_packing was unset and is now true"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
