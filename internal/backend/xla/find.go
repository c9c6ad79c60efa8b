package xla

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"time"
)

// PluginVariable is the environment variable that names a plugin's file.
const PluginVariable = "SHOAL_XLA_PLUGIN"

// A pluginPackage is a package of pip's that holds a plugin.
type pluginPackage struct {
	file    string // within site-packages
	install string
	// compiler is the folder in site-packages where NVIDIA's package has ptxas and libdevice.
	compiler string
}

const installCUDA12 = "pip install 'jax-cuda12-plugin[with-cuda]'"

var (
	cpuPackage    = pluginPackage{file: "xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so", install: "pip install xla-cpu-pjrt"}
	cuda12Package = pluginPackage{"jax_plugins/xla_cuda12/xla_cuda_plugin.so", installCUDA12, "nvidia/cuda_nvcc"}
	cuda13Package = pluginPackage{
		"jax_plugins/xla_cuda13/xla_cuda_plugin.so", "pip install 'jax-cuda13-plugin[with-cuda]'", "nvidia/cu13",
	}
)

type foundPlugin struct {
	pluginPackage
	path string
}

// toolkit returns the folder of NVIDIA's compiler, if pip has put it beside the plugin.
func (f foundPlugin) toolkit() string {
	dir := filepath.Join(f.path, "../../..", f.compiler)
	if _, err := os.Stat(filepath.Join(dir, "nvvm")); err != nil || f.compiler == "" {
		return ""
	}
	return dir
}

func findPlugin(packages []pluginPackage) (foundPlugin, error) {
	if named := os.Getenv(PluginVariable); named != "" {
		found := foundPlugin{packages[0], named}
		for _, p := range packages {
			if strings.HasSuffix(named, p.file) {
				found.pluginPackage = p
			}
		}
		if info, err := os.Stat(named); err != nil || info.IsDir() {
			return found, fmt.Errorf("%s names %s, which is no file; give the path of %s",
				PluginVariable, named, path.Base(found.file))
		}
		return found, nil
	}
	for _, sites := range []func() []string{usualSites, pythonsSites} {
		for _, site := range sites() {
			for _, p := range packages {
				if _, err := os.Stat(filepath.Join(site, p.file)); err == nil && filepath.IsAbs(site) {
					return foundPlugin{p, filepath.Join(site, p.file)}, nil
				}
			}
		}
	}
	return foundPlugin{}, fmt.Errorf("its XLA plugin is not installed; run `%s`, or name the file in %s",
		packages[0].install, PluginVariable)
}

// usualSites returns the folders that pip installs into, as far as they can be told without running Python.
func usualSites() []string {
	sites := filepath.SplitList(os.Getenv("PYTHONPATH"))
	home, _ := os.UserHomeDir() // without it, that prefix is not absolute and so is passed over
	prefixes := []string{os.Getenv("VIRTUAL_ENV"), os.Getenv("CONDA_PREFIX"), filepath.Join(home, ".local"), "/usr/local"}
	for _, prefix := range prefixes {
		if filepath.IsAbs(prefix) {
			found, _ := fs.Glob(os.DirFS(prefix), "lib/python3*/*-packages") // the pattern is valid
			for _, site := range found {
				sites = append(sites, filepath.Join(prefix, site))
			}
		}
	}
	return sites
}

// pythonsSites asks the Python on PATH, if there is one. Its isolated mode keeps out code in the working folder.
func pythonsSites() []string {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	output, _ := exec.CommandContext(ctx, "python3", "-I", "-c", `import sys; print(*sys.path, sep="\n")`).Output()
	return strings.Split(string(output), "\n")
}

func hasGPU(root fs.FS) bool {
	// The patterns are valid. The second is for the Windows Subsystem for Linux.
	nodes, _ := fs.Glob(root, "dev/nvidia[0-9]*")
	drivers, _ := fs.Glob(root, "usr/lib/wsl/lib/libcuda.so.1")
	cards, _ := fs.Glob(root, "sys/bus/pci/devices/*")
	starts := func(file, prefix string) bool {
		text, _ := fs.ReadFile(root, file) // what cannot be read starts with nothing
		return strings.HasPrefix(string(text), prefix)
	}
	const nvidia, displayController = "0x10de", "0x03"
	for _, card := range cards {
		if starts(card+"/vendor", nvidia) && starts(card+"/class", displayController) {
			return true
		}
	}
	return len(nodes)+len(drivers) > 0
}
