package xla

import (
	"encoding/json/v2"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/backend/xla/gpu/gputest"
	"github.com/shoal/shoal/internal/backend/xla/hlo"
	"github.com/shoal/shoal/internal/backend/xla/pjrt"
	"github.com/shoal/shoal/internal/base/dl"
	"github.com/shoal/shoal/internal/base/tooltest"
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/tensor"
)

// A callShape is the sizes of a kernelCall.
type callShape struct {
	Rows, Length, Heads, Size, Window int
	KVHeads                           int `json:"kv_heads"`
	PerRow                            int `json:"per_row"`
}

// module has one call, whose operands are parameters in the order of JAX's primitives.
func (s callShape) module(isGradient bool) string {
	m := new(hlo.Module)
	parameter := func(e hlo.Element, dims ...int) hlo.Value { return m.Parameter(hlo.Type{Element: e, Dims: dims}) }
	heads := func(count int) hlo.Value { return parameter(hlo.BF16, s.Rows, s.Length, count, s.Size) }
	c := kernelCall{q: heads(s.Heads), k: heads(s.KVHeads), v: heads(s.KVHeads), perRow: s.PerRow, scale: 0.125, window: s.Window}
	if s.PerRow == 1 {
		c.lengths = parameter(hlo.I32, s.Rows)
	} else {
		c.lengths = parameter(hlo.I32, s.Rows, s.PerRow)
		c.qOffsets, c.kvOffsets = parameter(hlo.I32, s.Rows, s.PerRow+1), parameter(hlo.I32, s.Rows, s.PerRow+1)
	}
	if isGradient {
		c.statistics, c.out, c.dOut = parameter(hlo.F32, s.Rows*s.PerRow, s.Heads, s.Length), heads(s.Heads), heads(s.Heads)
	}
	return string(m.Finish(callCuDNN(m, c), nil, 1))
}

// jaxGolden is written by reference/cudnn_calls.py.
type jaxGolden struct {
	Calls []struct {
		callShape
		Forward, Backward string
	}
	Offsets struct {
		Documents [][]int
		Lengths   []int32
		QOffsets  []int32 `json:"q_offsets"`
		KVOffsets []int32 `json:"kv_offsets"`
	}
}

func readJAX(t *testing.T) (golden jaxGolden) {
	must(0, json.Unmarshal(must(os.ReadFile("testdata/jax.json"))(t), &golden, json.MatchCaseInsensitiveNames(true)))(t)
	if len(golden.Calls) == 0 || len(golden.Offsets.Lengths) == 0 {
		t.Fatal("testdata/jax.json has no calls or no offsets")
	}
	return golden
}

// parseCall returns the parts of a custom call in MLIR's generic form, without the differences that mean nothing.
func parseCall(t *testing.T, text string) map[string]any {
	find := func(pattern string) string {
		match := regexp.MustCompile(`custom_call"` + pattern).FindStringSubmatch(text)
		if match == nil {
			t.Fatalf("%s is not in %s", pattern, text)
		}
		return regexp.MustCompile(`dense<(\d+)>`).ReplaceAllString(match[1], "dense<[$1]>")
	}
	// Operands are named by their ranks among the parameters. JAX passes the lengths twice, where shoal has them once.
	var numbers, order []int
	for _, number := range regexp.MustCompile(`\d+`).FindAllString(find(`\((.*?)\)`), -1) {
		numbers = append(numbers, must(strconv.Atoi(number))(t))
	}
	if i := slices.Index(numbers, 5); strings.Contains(text, "%arg5") {
		numbers[i] = 4
	}
	for _, number := range numbers {
		order = append(order, slices.Index(slices.Compact(slices.Sorted(slices.Values(numbers))), number))
	}
	var config any
	quoted := strings.ReplaceAll(find(`.*backend_config = (".*?}")`), `\22`, `\"`)
	must(0, json.Unmarshal([]byte(must(strconv.Unquote(quoted))(t)), &config))(t)
	return map[string]any{
		"operands": order, "config": withoutDefaults(config), "target": find(`.*call_target_name = "(.*?)"`),
		"version": find(`.*api_version = (\d+)`), "types": find(`.*}>? : (\(.*)`),
		"operand layouts": find(`.*operand_layouts = \[(.*?index>)\]`), "result layouts": find(`.*result_layouts = \[(.*?index>)\]`),
	}
}

// withoutDefaults reads JSON as protobuf does: a number may be quoted, and a field at its default is as good as absent.
func withoutDefaults(value any) any {
	fields, isObject := value.(map[string]any)
	if !isObject {
		return fmt.Sprint(value)
	}
	kept := map[string]any{}
	for name, field := range fields {
		field = withoutDefaults(field)
		if !slices.Contains([]string{"0", "false", "[]", "PRIMITIVE_TYPE_INVALID"}, fmt.Sprint(field)) {
			kept[name] = field
		}
	}
	return kept
}

func TestCallsOfCuDNNAreThoseOfJAX(t *testing.T) {
	for _, c := range readJAX(t).Calls {
		for i, wanted := range []string{c.Forward, c.Backward} {
			got := parseCall(t, c.module(i == 1))
			for part, want := range parseCall(t, wanted) {
				if !reflect.DeepEqual(got[part], want) {
					t.Errorf("%+v, %s:\ngot  %v\nwant %v", c.callShape, part, got[part], want)
				}
			}
		}
	}
}

func TestOffsetsAreThoseOfJAX(t *testing.T) {
	want := readJAX(t).Offsets
	tr := trial{
		attentionKind: attentionKind{dtype: tensor.BFloat16, heads: 8, kvHeads: 2, headSize: 64},
		tokens:        ir.Dim{Size: 256, Extent: &ir.Extent{Documents: ir.Documents{Most: 6, Longest: 128}}},
		batches:       [][]int{slices.Concat(want.Documents...)},
	}
	// This kernel hands the lists back, as the bytes of the numbers at the start of the output.
	echo := func(m *hlo.Module, c kernelCall) []hlo.Value {
		if c.isGradient() {
			return []hlo.Value{c.q, c.k, c.v}
		}
		all := hlo.Concat(0, c.lengths.Reshape(len(want.Lengths)), c.qOffsets.Reshape(len(want.QOffsets)),
			c.kvOffsets.Reshape(len(want.KVOffsets)))
		bytes := hlo.Concat(0, all.And(255), all.Right(8).And(255), all.Right(16))
		return []hlo.Value{bytes.To(hlo.BF16).Fit(0, tensor.Shape(c.q.Dims).Len()).Reshape(c.q.Dims...), m.Int(0)}
	}
	outputs := must(tr.run(*openCPU(t).Device, fusion{kernel: echo, inPlace: true, headSize: 64, trusted: true}))(t)
	bytes, all := outputs[0]["output"].To(tensor.Float32).Float32s(), slices.Concat(want.Lengths, want.QOffsets, want.KVOffsets)
	got := make([]int32, len(all))
	for i := range got {
		got[i] = int32(bytes[i]) | int32(bytes[len(all)+i])<<8 | int32(bytes[2*len(all)+i])<<16
	}
	if !slices.Equal(got, all) {
		t.Errorf("got %v, want %v", got, all)
	}
}

// With a mock of the driver, cuDNN checks each call and compiles its kernel as it would on a GPU.
func TestCuDNNBuildsTheCallsWithinTheirPlannedMemory(t *testing.T) {
	const driverVariable = "SHOAL_TEST_MOCK_DRIVER"
	if os.Getenv(driverVariable) == "" { // a driver stays in its process
		driver := filepath.Join(t.TempDir(), "libcuda.so.1")
		gputest.Driver.Build(t, driver)
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), driverVariable+"="+driver)
		output, err := child.CombinedOutput()
		t.Logf("%s", output)
		if err != nil {
			t.Fatal(err)
		} else if !strings.Contains(string(output), "--- PASS") {
			t.SkipNow()
		}
		return
	}
	must(dl.Open(os.Getenv(driverVariable)))(t)
	packed := func(tokens, most, longest int) ir.Dim {
		return ir.Dim{Size: tokens, Extent: &ir.Extent{Documents: ir.Documents{Most: most, Longest: longest}}}
	}
	llama1B := trial{attentionKind: attentionKind{tensor.BFloat16, 32, 8, 64, false, false}, tokens: packed(4096, 40, 4096)}
	llama8B := trial{attentionKind: attentionKind{tensor.BFloat16, 32, 8, 128, false, false}, tokens: packed(3968, 2, 3900)}
	gemma3 := trial{attentionKind: attentionKind{tensor.BFloat16, 4, 1, 256, true, false}, tokens: packed(2048, 4, 1000), window: 512}
	for target, trials := range map[string][]trial{
		"h100":    {llama1B, llama8B, gemma3, newTrial(attentionKind{tensor.Float16, 2, 2, 96, true, false})},
		"a100":    {llama1B},
		"rtx4090": {llama8B},
	} {
		planning := openTarget(t, target)
		building, flags := withCuDNN(t, target)
		for _, tr := range trials {
			planned := must(planning.measure(sourceOf(planning, tr.function(), targetFlags())))(t)
			built := must(building.plugin.Measure(building.topology, sourceOf(building, tr.function(), flags)))(t)
			t.Logf("%s, %+v: %d MiB planned, %d built", target, tr.attentionKind, planned>>20, built>>20)
			if built > planned {
				t.Error("the plan is too low")
			}
		}
	}
}

func openTarget(t *testing.T, name string) *Device {
	d, err := OpenTarget(name, Options{})
	if err != nil {
		tooltest.Missing(t, err.Error())
	}
	return d
}

// withCuDNN returns a target with the calls of a real GPU, and the flags that have cuDNN build them without one.
func withCuDNN(t *testing.T, name string) (*Device, pjrt.Flags) {
	d := openTarget(t, name)
	versions, err := d.found.libraries().Load()
	if err != nil || !d.fusion.compact || !strings.Contains(versions, "cuDNN 9.19") { // later ones ask more than XLA tells them
		tooltest.Missing(t, fmt.Sprint("this takes the packages in reference/requirements-cuda.txt: ", versions, err))
	}
	config := d.topology.Options["target_config"].(string)
	d.topology.Options["target_config"] = strings.Replace(config, "gpu_device_info {", `gpu_device_info { dnn_version: "9.19.0"`, 1)
	d.fusion.kernel = callCuDNN
	return d, pjrt.Flags{"xla_gpu_cudnn_deviceless_compilation_mode": "CUDNN_DEVICELESS_COMPILATION_ALWAYS"}
}

func sourceOf(d *Device, f *ir.Func, flags pjrt.Flags) pjrt.Source {
	l := newLowering(d, mesh.Mesh{}, fullBucket, approach{fusion: d.fusion})
	l.lowerAll(f.Nodes, nil)
	var values []hlo.Value
	for _, v := range exportsOf(f.Nodes, 0, len(f.Nodes)) {
		values = append(values, l.value(v))
	}
	return pjrt.Source{Module: l.Finish(values, nil, 1), Results: len(values), Replicas: 1, Flags: flags}
}
