package units

import (
	"math"
	"testing"
	"time"
)

func TestFormats(t *testing.T) {
	for _, c := range []struct{ got, want string }{
		{Bytes(0), "0 B"},
		{Bytes(999), "999 B"},
		{Bytes(1023), "1.00 KiB"},
		{Bytes(10<<20 - 1), "10.0 MiB"},
		{Bytes(513 << 20), "513 MiB"},
		{Bytes(math.MaxInt64), "8.00 EiB"},
		{Count(7), "7"},
		{Count(134_515_008), "135M"},
		{Count(999_999), "1.00M"},
		{Count(15e15), "15000T"},
		{FLOPs(8.8e11), "880 GFLOP"},
		{Duration(400 * time.Millisecond), "0s"},
		{Duration(59600 * time.Millisecond), "1m00s"},
		{Duration(26*time.Hour + 10*time.Minute), "26h10m"},
	} {
		if c.got != c.want {
			t.Errorf("got %q, want %q", c.got, c.want)
		}
	}
}
