package hub

import (
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

const (
	lockPollInterval = 50 * time.Millisecond
	chunkBytes       = 256 << 10
	maxSideFileBytes = 512 << 20 // for configs, indexes and tokenizers, which are read whole
)

// download brings one remote file into the cache.
type download struct {
	client *client
	remoteFile
	name, url string

	file     *os.File
	done     int64 // the bytes in file
	furthest int64 // the most that done has been
}

// save stores the file as blob, unless it is there already or another process gets there
// first. After a failure, what did arrive stays beside it for the next run to resume.
func (d *download) save(ctx context.Context, blob, lockPath string) (err error) {
	for _, path := range []string{blob, lockPath} {
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			return cacheError(err)
		}
	}
	lock := flock.New(lockPath, flock.SetPermissions(0o664))
	if err := d.acquire(ctx, lock); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lock.Unlock()) }()
	if hasSize(blob, d.size) {
		return nil
	}
	d.file, err = os.OpenFile(blob+".incomplete", os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return cacheError(err)
	}
	if err := errors.Join(d.complete(ctx), cacheError(d.file.Close())); err != nil {
		return err
	}
	return cacheError(os.Rename(d.file.Name(), blob))
}

func (d *download) acquire(ctx context.Context, lock *flock.Flock) error {
	if locked, err := lock.TryLock(); locked || err != nil {
		return cacheError(err)
	}
	d.client.Notice("waiting for another process that is downloading " + d.name)
	_, err := lock.TryLockContext(ctx, lockPollInterval)
	return err
}

// complete fills the file and verifies it. A mismatch earns one more try from the start,
// because the fault may lie in what an earlier run left.
func (d *download) complete(ctx context.Context) (err error) {
	d.done, err = d.file.Seek(0, io.SeekEnd)
	if err != nil {
		return cacheError(err)
	}
	for range 2 {
		d.furthest = d.done
		if err := d.client.retry(ctx, patient, func() error { return d.transfer(ctx) }); err != nil {
			return err
		}
		intact, err := d.verify(ctx)
		if err != nil {
			return err
		}
		if intact {
			return cacheError(d.file.Sync())
		}
		if err := d.restart(); err != nil {
			return err
		}
	}
	return errors.New("the download does not match its size or checksum; check HF_ENDPOINT and any proxy")
}

func (d *download) restart() error {
	d.done = 0
	return cacheError(d.file.Truncate(0))
}

// transfer makes one request for the bytes that are missing.
func (d *download) transfer(ctx context.Context) error {
	if d.done >= d.size {
		return nil
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	patience := d.client.stallTimeout
	watchdog := time.AfterFunc(patience, func() {
		cancel(fmt.Errorf("no data for %v; HF_HUB_DOWNLOAD_TIMEOUT sets how long to wait", patience))
	})
	defer watchdog.Stop()

	response, err := d.client.send(ctx, http.MethodGet, d.url, d.done)
	if err != nil {
		return err
	}
	defer response.Body.Close() //nolint:errcheck // read only
	// A server may ignore the range and send it all. One that sends other bytes fails verify.
	if response.StatusCode != http.StatusPartialContent {
		if err := d.restart(); err != nil {
			return err
		}
	}
	return d.receive(ctx, response.Body, func() { watchdog.Reset(patience) })
}

// receive appends body to the file, and calls alive before each wait for data.
func (d *download) receive(ctx context.Context, body io.Reader, alive func()) error {
	chunk := make([]byte, chunkBytes)
	d.client.Progress(Progress{d.name, d.done, d.size})
	for d.done < d.size {
		alive()
		n, readErr := body.Read(chunk[:min(chunkBytes, d.size-d.done)])
		if _, err := d.file.WriteAt(chunk[:n], d.done); err != nil {
			return cacheError(err)
		}
		d.done += int64(n)
		d.client.Progress(Progress{d.name, d.done, d.size})
		if readErr != nil && d.done < d.size {
			failure := networkFailure(ctx, fmt.Errorf("cut off at byte %d of %d: %w", d.done, d.size, readErr))
			failure.progressed, d.furthest = d.done > d.furthest, max(d.done, d.furthest)
			return failure
		}
	}
	return nil
}

// verify checks the file's size and, if the ETag is one of the Hub's two checksums, its contents.
func (d *download) verify(ctx context.Context) (bool, error) {
	var digest hash.Hash
	switch want, err := hex.DecodeString(d.etag); {
	case d.done != d.size:
		return false, nil
	case err == nil && len(want) == sha256.Size:
		digest = sha256.New()
	case err == nil && len(want) == sha1.Size:
		digest = sha1.New()
		digest.Write(fmt.Appendf(nil, "blob %d\x00", d.size))
	default:
		return true, nil
	}
	const step = 64 << 20 // between checks for cancellation
	for offset := int64(0); offset < d.size; offset += step {
		if _, err := io.Copy(digest, io.NewSectionReader(d.file, offset, step)); err != nil || ctx.Err() != nil {
			return false, errors.Join(err, ctx.Err())
		}
	}
	return strings.EqualFold(hex.EncodeToString(digest.Sum(nil)), d.etag), nil
}

func hasSize(path string, size int64) bool {
	info, err := os.Stat(path)
	return err == nil && info.Size() == size
}
