package outdir

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/shoal/shoal/internal/base/durable"
)

// AsideFolder is where shoal moves what is in its way, and that it may not delete.
const AsideFolder = "set-aside"

const notWritten = "shoal did not write %s, or it has been changed since"

// refuse returns an error if there are strangers in the way.
func (d Dir) refuse(strangers []string) error {
	if len(strangers) == 0 {
		return nil
	}
	return d.errorf(notWritten+"; choose another folder, or pass --overwrite-output-dir to have that moved to %s",
		listOf(strangers), filepath.Join(d.Dir, AsideFolder))
}

// evict moves strangers out of the way.
func (d Dir) evict(strangers []string) error {
	to, err := d.setAside(strangers)
	if to != "" {
		d.at.Warning(fmt.Sprintf(notWritten+", so that was moved to %s and not deleted", listOf(strangers), to))
	}
	return err
}

// setAside moves things in the folder to AsideFolder, or if one of their names is taken there, to a numbered folder in
// it. It returns that folder, or "" if there is nothing to move.
func (d Dir) setAside(paths []string) (to string, err error) {
	if len(paths) == 0 {
		return "", nil
	}
	to = filepath.Join(d.Dir, AsideFolder)
	target := func(path string) string {
		name, _ := filepath.Rel(d.Dir, path) // it was made by joining
		return filepath.Join(to, name)
	}
	for n := 2; slices.ContainsFunc(paths, func(path string) bool { return exists(target(path)) }); n++ {
		to = filepath.Join(d.Dir, AsideFolder, strconv.Itoa(n))
	}
	for _, path := range paths {
		if err := d.move(path, target(path)); err != nil {
			return "", err
		}
		if err := d.syncFolders(target(path), path); err != nil {
			return "", err
		}
	}
	return to, nil
}

func (d Dir) move(from, to string) error {
	if err := durable.MkdirAll(d.Disk, filepath.Dir(to)); err != nil {
		return err
	}
	return d.Disk.Rename(from, to)
}

// syncFolders makes the presence or absence of files survive a crash.
func (d Dir) syncFolders(paths ...string) error {
	synced := map[string]bool{}
	for _, path := range paths {
		if dir := filepath.Dir(path); !synced[dir] {
			synced[dir] = true
			if err := d.Disk.SyncDir(dir); err != nil {
				return err
			}
		}
	}
	return nil
}

// listOf names a few paths for a message.
func listOf(paths []string) string {
	const most = 3
	if len(paths) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(paths[:most], ", "), len(paths)-most)
	}
	return strings.Join(paths, ", ")
}
