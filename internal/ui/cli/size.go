package cli

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/shoal/shoal/internal/base/units"
)

// size is the flag of an amount of memory, in bytes. It is 0 until set.
type size int64

func (s *size) Type() string { return "size" }

func (s *size) String() string {
	if *s == 0 {
		return ""
	}
	return units.Bytes(int64(*s))
}

// Set reads 64GB in powers of 1000, and both 64GiB and Slurm's 64G in powers of 1024.
func (s *size) Set(text string) error {
	const prefixes = "kmgtp"
	pattern := regexp.MustCompile(`^(\d+(?:\.\d+)?) ?([` + prefixes + `])(ib|b)?$`)
	parts := pattern.FindStringSubmatch(strings.ToLower(text))
	if parts == nil {
		return errors.New("write a number and a unit, such as 64GiB or 1.5TB")
	}
	base := 1024.0
	if parts[3] == "b" {
		base = 1000
	}
	number, _ := strconv.ParseFloat(parts[1], 64) // too many digits give +Inf
	bytes := number * math.Pow(base, float64(strings.Index(prefixes, parts[2])+1))
	if bytes < 1 || bytes >= math.MaxInt64 {
		return errors.New("write a size above 0 and below 8192PiB")
	}
	*s = size(bytes)
	return nil
}
