package cli

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/backend/xla"
	"github.com/shoal/shoal/internal/backend/xla/gpu/gputest"
	"github.com/shoal/shoal/internal/base/tooltest"
)

// A workplace is a folder in which shoal runs as a process, with the from-scratch example.
type workplace struct {
	dir       string
	variables []string
}

func newWorkplace(t *testing.T) workplace {
	w := workplace{dir: t.TempDir()}
	w.variables = []string{"XDG_CACHE_HOME=" + w.dir, "SHOAL_XLA_CACHE=off", "HF_HUB_OFFLINE=1"}
	if output, err := w.shoal(t, "", "init from-scratch"); err != nil {
		t.Fatal(err, output)
	}
	return w
}

// shoal takes more variables and the arguments, each separated by spaces.
func (w workplace) shoal(t *testing.T, variables, args string) (string, error) {
	cmd := exec.CommandContext(t.Context(), "shoal", strings.Fields(args)...)
	cmd.Dir, cmd.Env = w.dir, append(append(os.Environ(), w.variables...), strings.Fields(variables)...)
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func wantAll(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(text) {
			t.Errorf("%s is not in:\n%s", pattern, text)
		}
	}
}

// mockGPUs gives a workplace two of NVIDIA's GPUs or of AMD's, with packages as pip lays them out. XLA's CPU plugin computes.
func mockGPUs(t *testing.T) (w workplace, site string) {
	cpu, err := xla.Open(xla.CPU, xla.Options{})
	if err != nil {
		tooltest.Missing(t, err.Error())
	}
	w = newWorkplace(t)
	site, system := filepath.Join(w.dir, "site"), filepath.Join(w.dir, "system")
	gputest.Driver.Build(t, filepath.Join(system, "libcuda.so.1"))
	gputest.Library.Build(t, filepath.Join(system, "libamdhip64.so.7"))
	gputest.Plugin.Build(t, filepath.Join(site, "jax_plugins/xla_cuda13/xla_cuda_plugin.so"))
	gputest.Plugin.Build(t, filepath.Join(site, "jax_plugins/xla_rocm7/xla_rocm_plugin.so"))
	for name := range strings.FieldsSeq(`cu13/lib/libcudart.so.13 cu13/lib/libnvrtc.so.13 cu13/lib/libnvrtc-builtins.so.13.0
		cu13/lib/libcublas.so.13 cu13/lib/libcublasLt.so.13 cu13/nvvm/libdevice/file cudnn/lib/libcudnn.so.9 nccl/lib/libnccl.so.2`) {
		gputest.Library.Build(t, filepath.Join(site, "nvidia", name))
	}
	w.variables = append(w.variables, "PYTHONPATH="+site, "LD_LIBRARY_PATH="+system, "VIRTUAL_ENV=", "CONDA_PREFIX=",
		"MOCK_GPUS=2", "MOCK_PLATFORM=cuda", "MOCK_CPU_PLUGIN="+cpu.Plugin)
	return w, site
}

const oneStep = "train from-scratch.yml --max-steps 1 --val-set-size 0 --overwrite-output-dir --bf16 " +
	`--overrides-of-model-config {"num_hidden_layers":1} `

func TestARunStartsItsGPUs(t *testing.T) {
	t.Parallel()
	w, _ := mockGPUs(t)
	loss := func(output string, err error) string {
		t.Helper()
		if err != nil {
			t.Fatal(err, output)
		}
		return regexp.MustCompile(`loss \d\.\d\d`).FindString(output)
	}
	want := loss(w.shoal(t, "", oneStep+"--device cpu"))

	output, err := w.shoal(t, "MOCK_FREE_MIB=100", oneStep+"--device cuda --gpu-memory-fraction 0.5 --output-dir nvidia")
	wantAll(t, output, "^option visible_devices 0$", "^option memory_fraction 0.500$", "^option preallocate true$",
		"^option allocator bfc$",
		"^warning: cuDNN's attention failed its trial", "^Attention: blocked, since cuDNN's failed its trial")
	if got := loss(output, err); got != want || want == "" {
		t.Errorf("got %s, want %s", got, want)
	}
	log, err := os.ReadFile(filepath.Join(w.dir, "nvidia", "metrics.jsonl"))
	wantAll(t, fmt.Sprint(string(log), err), `"device_peak_bytes":12345`)

	output, err = w.shoal(t, "MOCK_PLATFORM=rocm", oneStep+"--device rocm --ranks 2 --fsdp full_shard")
	loss(output, err)
	wantAll(t, output, "^option visible_devices 0 1$", `1 device \(rocm\)`, "^Attention: blocked, since only NVIDIA's")
}

func TestAFaultyMachineGetsOneErrorWithItsRemedy(t *testing.T) {
	t.Parallel()
	w, site := mockGPUs(t)
	const install = "run `pip install -U 'jax-cuda13-plugin.with-cuda.'`"
	for _, c := range []struct{ variables, flags, broken, want string }{
		{variables: "MOCK_CUDA_VERSION=11080", want: "driver is too old.*install NVIDIA's driver"},
		{variables: "MOCK_CUDA_VERSION=12080", want: "plugin is not installed.*jax-cuda12-plugin"},
		{variables: "MOCK_INIT_STATUS=803", want: "restart the machine"},
		{variables: "MOCK_GPUS=0", want: "finds no GPU.*CUDA_VISIBLE_DEVICES"},
		{variables: "MOCK_OLD_PLUGIN=1", want: "the plugin is too old.*" + install},
		{variables: "MOCK_OLD_CUDNN=1", want: "cuDNN 9.5.0 is too old.*" + install},
		{variables: "MOCK_PLATFORM=rocm", want: "is a plugin for rocm"},
		{broken: "cudnn/lib/libcudnn.so.9", want: "cuDNN is missing or broken.*" + install},
		{broken: "cu13/lib/libnvrtc-builtins.so.13.0", want: "NVRTC is missing or broken.*" + install},
		{broken: "nccl/lib/libnccl.so.2", flags: "--ranks 2", want: "NCCL is missing or broken.*" + install},
		{flags: "--ranks 3", want: "3 ranks need a device each, but cuda has 2"},
		{variables: "MOCK_FREE_MIB=300", flags: "--ranks 2", want: "GPU 1 is partly in use, with 300 MiB of its 23.4 GiB free; stop"},
		{variables: "MOCK_GPUS=1 MOCK_FREE_MIB=513", want: `(?s)on each GPU, but the GPUs' memory leaves it.*GPU 0 is partly in use`},
		{flags: "--gpu-memory-fraction 0.00004", want: `(?s)on each GPU, but .*would help.*--target`},
	} {
		path := filepath.Join(site, "nvidia", cmp.Or(c.broken, "nothing"))
		whole, _ := os.ReadFile(path) // there may be none to break
		if err := os.WriteFile(path, nil, 0o666); err != nil {
			t.Fatal(err)
		}
		output, err := w.shoal(t, c.variables+" SHOAL_ATTENTION=blocked", oneStep+"--device cuda "+c.flags)
		wantAll(t, output, "^error: .*"+c.want)
		soughtWeights := strings.Contains(output, "has no weights")
		if err == nil || strings.Count(output, "error:") != 1 || soughtWeights {
			t.Errorf("%+v gives %v:\n%s", c, err, output)
		}
		if err := os.WriteFile(path, whole, 0o666); err != nil {
			t.Fatal(err)
		}
	}
}
