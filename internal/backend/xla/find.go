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

	"github.com/shoal/shoal/internal/backend/xla/gpu"
)

// PluginVariable is the environment variable that names a plugin's file.
const PluginVariable = "SHOAL_XLA_PLUGIN"

// A pluginPackage is a package of pip's that holds a plugin.
type pluginPackage struct {
	file    string // within site-packages
	install string
	cuda    int // the major version, for NVIDIA's
}

func cudaPackage(major int) pluginPackage {
	return pluginPackage{
		file:    fmt.Sprintf("jax_plugins/xla_cuda%d/xla_cuda_plugin.so", major),
		install: fmt.Sprintf("pip install -U 'jax-cuda%d-plugin[with-cuda]'", major),
		cuda:    major,
	}
}

func rocmPackage(major int) pluginPackage {
	return pluginPackage{
		file:    fmt.Sprintf("jax_plugins/xla_rocm%d/xla_rocm_plugin.so", major),
		install: fmt.Sprintf("pip install -U jax-rocm%d-pjrt", major),
	}
}

var (
	cpuPackage    = pluginPackage{file: "xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so", install: "pip install -U xla-cpu-pjrt"}
	rocmPackages  = []pluginPackage{rocmPackage(7), rocmPackage(10)}
	cuda12Package = cudaPackage(12)
	cuda13Package = cudaPackage(13)
)

type foundPlugin struct {
	pluginPackage
	path string
}

// libraries returns those of NVIDIA's that go with the plugin. The ones beside it come first.
func (f foundPlugin) libraries() gpu.Libraries {
	return gpu.Libraries{CUDA: f.cuda, Sites: append([]string{filepath.Join(f.path, "../../..")}, usualSites()...)}
}

// findToolkit returns the folder of NVIDIA's compiler: pip's, or else the system's. If the user's flags name one, it returns "".
func (f foundPlugin) findToolkit() (string, error) {
	if strings.Contains(os.Getenv(flagsVariable), toolkitFlag) {
		return "", nil
	}
	var folders []string
	for _, site := range f.libraries().Sites {
		folders = append(folders, filepath.Join(site, map[int]string{12: "nvidia/cuda_nvcc", 13: "nvidia/cu13"}[f.cuda]))
	}
	for _, variable := range []string{"CUDA_HOME", "CUDA_ROOT", "CUDA_PATH", "CONDA_PREFIX"} {
		folders = append(folders, os.Getenv(variable))
	}
	if ptxas, err := exec.LookPath("ptxas"); err == nil {
		ptxas, _ = filepath.EvalSymlinks(ptxas) // after a failure the folder is relative, and so is passed over
		folders = append(folders, filepath.Join(ptxas, "../.."))
	}
	for _, folder := range append(folders, "/usr/local/cuda", "/opt/cuda", "/usr/lib/cuda") {
		if _, err := os.Stat(filepath.Join(folder, "nvvm/libdevice")); err == nil && filepath.IsAbs(folder) {
			return folder, nil
		}
	}
	return "", fmt.Errorf("NVIDIA's compiler is missing; run `%s`, or name a CUDA toolkit in CUDA_HOME", f.install)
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

// usualSites returns the folders that pip installs into, as far as they can be told without running Python. A relative
// one is left out, since libraries in the working folder are not to be trusted.
func usualSites() (sites []string) {
	for _, site := range filepath.SplitList(os.Getenv("PYTHONPATH")) {
		if filepath.IsAbs(site) {
			sites = append(sites, site)
		}
	}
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

// SeenGPU returns the name of the device for the machine's GPUs, even if they have no driver, or "" if it has none or the
// user has hidden them.
func SeenGPU() string {
	hides := func(variable string) bool {
		visible, set := os.LookupEnv(variable)
		return set && (visible == "" || visible[0] == '-')
	}
	if hides("CUDA_VISIBLE_DEVICES") { // which ROCm reads too
		return ""
	}
	name := gpuIn(os.DirFS("/"), func() bool {
		_, err := findPlugin(rocmPackages)
		return err == nil
	})
	if name == ROCm && hides("HIP_VISIBLE_DEVICES") {
		return ""
	}
	return name
}

func gpuIn(root fs.FS, hasROCmPlugin func() bool) string {
	exists := func(pattern string) bool {
		found, _ := fs.Glob(root, pattern) // the patterns are valid
		return len(found) > 0
	}
	starts := func(file, prefix string) bool {
		text, _ := fs.ReadFile(root, file) // what cannot be read starts with nothing
		return strings.HasPrefix(string(text), prefix)
	}
	hasCard := func(vendor, class string) bool {
		cards, _ := fs.Glob(root, "sys/bus/pci/devices/*")
		for _, card := range cards {
			if starts(card+"/vendor", vendor) && starts(card+"/class", class) {
				return true
			}
		}
		return false
	}
	const nvidia, amd, displayController, accelerator = "0x10de", "0x1002", "0x03", "0x12"
	const underWindows = "usr/lib/wsl/lib/libcuda.so.1"
	switch {
	case exists("dev/nvidia[0-9]*") || exists(underWindows) || hasCard(nvidia, displayController):
		return CUDA
	case hasCard(amd, accelerator) || exists("dev/kfd") && hasROCmPlugin(): // many CPUs have graphics that nobody trains on
		return ROCm
	}
	return ""
}
