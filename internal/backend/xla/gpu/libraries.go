package gpu

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/shoal/shoal/internal/base/dl"
)

// leastCuDNN is 9.10.1. Earlier ones give wrong products when several GPUs share a plan.
const leastCuDNN = 91001

// Libraries finds NVIDIA's libraries for one major version of CUDA. It prefers those that pip has put in one of Sites, and
// otherwise leaves the search to the system. Once loaded, they are what the plugin finds too.
type Libraries struct {
	CUDA  int
	Sites []string
}

// inWheels returns the first file in NVIDIA's packages that matches a pattern within a package's folder, or "".
func (l Libraries) inWheels(pattern string) string {
	for _, site := range l.Sites {
		if found, _ := fs.Glob(os.DirFS(site), "nvidia/*/"+pattern); len(found) > 0 { // the patterns are valid
			return filepath.Join(site, found[len(found)-1])
		}
	}
	return ""
}

func (l Libraries) load(title, name string) (dl.Library, error) {
	if path := l.inWheels("lib/" + name); path != "" {
		name = path
	}
	library, err := dl.Open(name)
	if err != nil {
		return 0, fmt.Errorf("NVIDIA's library %s is missing or broken (%w)", title, err)
	}
	return library, nil
}

// Load loads all that one GPU needs. It returns the versions that compiled programs depend on.
func (l Libraries) Load() (versions string, _ error) {
	// NVRTC, with which cuDNN compiles its attention, does not look beside itself for this part.
	if builtins := fmt.Sprintf("libnvrtc-builtins.so.%d.*", l.CUDA); l.inWheels("lib/"+builtins) != "" {
		if _, err := l.load("NVRTC", builtins); err != nil {
			return "", err
		}
	}
	for _, each := range []struct{ title, name, getVersion string }{
		{"cudart", fmt.Sprint("libcudart.so.", l.CUDA), ""},
		{"NVRTC", fmt.Sprint("libnvrtc.so.", l.CUDA), ""},
		{"cuBLASLt", fmt.Sprint("libcublasLt.so.", l.CUDA), "cublasLtGetVersion"},
		{"cuBLAS", fmt.Sprint("libcublas.so.", l.CUDA), ""},
		{"cuDNN", "libcudnn.so.9", "cudnnGetVersion"},
	} {
		library, err := l.load(each.title, each.name)
		if err != nil {
			return "", err
		}
		if each.getVersion == "" {
			continue
		}
		getVersion, err := library.Function(each.getVersion)
		if err != nil {
			return "", fmt.Errorf("NVIDIA's library %s is broken (%w)", each.title, err)
		}
		version := int(dl.Call(getVersion))
		if each.title == "cuDNN" && version < leastCuDNN {
			return "", fmt.Errorf("cuDNN %s is too old, and shoal needs %s", dotted(version), dotted(leastCuDNN))
		}
		versions += fmt.Sprintf(", %s %s", each.title, dotted(version))
	}
	return versions[len(", "):], nil
}

// LoadNCCL loads what several GPUs need besides.
func (l Libraries) LoadNCCL() error {
	_, err := l.load("NCCL", "libnccl.so.2")
	return err
}

func dotted(version int) string {
	return fmt.Sprintf("%d.%d.%d", version/10000, version/100%100, version%100)
}
