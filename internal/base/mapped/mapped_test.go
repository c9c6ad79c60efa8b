package mapped

import (
	"encoding/binary"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/shoal/shoal/internal/base/host"
)

func TestReadingALargeFileHoldsLittleOfIt(t *testing.T) {
	const size = 3*maxWindows*windowBytes + 8
	content := make([]byte, size)
	for at := 0; at < size; at += 4 {
		binary.LittleEndian.PutUint32(content[at:], uint32(at))
	}
	path := filepath.Join(t.TempDir(), "large")
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	r, err := Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()

	before, _ := host.ResidentMemory()
	var got [8]byte
	read := func(at int) {
		r.Copy(got[:], int64(at))
		if got != [8]byte(content[at:]) {
			t.Fatalf("at %d: got %x", at, got)
		}
	}
	for at := 4096 - 4; at+len(got) <= size; at += 4096 { // across every page's end, and so every window's
		read(at)
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		read(random.IntN(size - len(got)))
	}
	read(size - len(got))
	after, _ := host.ResidentMemory()
	runtime.KeepAlive(content)
	// macOS takes pages back only when it needs them.
	if grown := after.Current - before.Current; r.Bytes() >= size/2 || runtime.GOOS != "darwin" && grown > r.Bytes()+4<<20 {
		t.Errorf("the process grew by %d bytes, and Bytes is %d", grown, r.Bytes())
	}
}
