package cli

import "testing"

func TestSize(t *testing.T) {
	for text, want := range map[string]size{
		"64GiB": 64 << 30, "64G": 64 << 30, "512 mib": 512 << 20, "1.5TB": 1.5e12,
		"64": 0, "GiB": 0, "-1GiB": 0, "0GiB": 0, "8192PiB": 0, "1e3GB": 0,
	} {
		var got size
		if err := got.Set(text); got != want || (err != nil) != (want == 0) {
			t.Errorf("%s is %d, %v; want %d", text, got, err, want)
		}
	}
}

func FuzzSize(f *testing.F) {
	f.Add("1.5 GiB")
	f.Fuzz(func(t *testing.T, text string) {
		var got size
		if err := got.Set(text); (err == nil) != (got > 0) {
			t.Errorf("%q is %d, %v", text, got, err)
		}
	})
}
