package pjrt

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"unsafe"

	"github.com/shoal/shoal/internal/base/dl"
	"github.com/shoal/shoal/internal/base/tooltest"
)

// A mirror pairs a Go struct with one of the header's, and names the C field for each word that is not padding.
type mirror struct {
	value        any
	name, fields string
}

var calls = map[function]mirror{
	errorDestroy:     {handleArgs{}, "Error_Destroy", "error"},
	errorMessage:     {listArgs{}, "Error_Message", "error message message_size"},
	pluginInitialize: {struct{}{}, "Plugin_Initialize", ""},
	eventDestroy:     {handleArgs{}, "Event_Destroy", "event"},
	eventAwait:       {handleArgs{}, "Event_Await", "event"},
	clientCreate:     {clientCreateArgs{}, "Client_Create", "create_options num_options kv_get_callback client"},

	clientPlatformName:       {listArgs{}, "Client_PlatformName", "client platform_name platform_name_size"},
	clientPlatformVersion:    {listArgs{}, "Client_PlatformVersion", "client platform_version platform_version_size"},
	clientAddressableDevices: {listArgs{}, "Client_AddressableDevices", "client addressable_devices num_addressable_devices"},
	clientCompile:            {compileArgs{}, "Client_Compile", "client program compile_options compile_options_size executable"},
	clientBufferFromHostBuffer: {uploadArgs{}, "Client_BufferFromHostBuffer", `client data type dims num_dims byte_strides
		num_byte_strides host_buffer_semantics device memory device_layout done_with_host_buffer buffer`},

	descriptionAttributes: {attributesArgs{}, "DeviceDescription_Attributes", "device_description num_attributes attributes"},
	descriptionKind:       {listArgs{}, "DeviceDescription_Kind", "device_description device_kind device_kind_size"},
	deviceGetDescription:  {getArgs{}, "Device_GetDescription", "device device_description"},
	deviceMemoryStats: {memoryStatsArgs{}, "Device_MemoryStats", `device bytes_in_use peak_bytes_in_use peak_bytes_in_use_is_set
		num_allocs num_allocs_is_set largest_alloc_size largest_alloc_size_is_set bytes_limit bytes_limit_is_set`},

	executableDestroy: {handleArgs{}, "Executable_Destroy", "executable"},
	executableSerialize: {serializeArgs{}, "Executable_Serialize",
		"executable serialized_bytes serialized_bytes_size serialized_executable serialized_executable_deleter"},
	executableDeserializeAndLoad: {loadArgs{}, "Executable_DeserializeAndLoad",
		"client serialized_executable serialized_executable_size loaded_executable"},
	executableGetMemoryStats: {compiledMemoryArgs{}, "Executable_GetCompiledMemoryStats", `executable
		generated_code_size_in_bytes argument_size_in_bytes output_size_in_bytes alias_size_in_bytes temp_size_in_bytes`},

	loadedExecutableDestroy:       {handleArgs{}, "LoadedExecutable_Destroy", "executable"},
	loadedExecutableGetExecutable: {getArgs{}, "LoadedExecutable_GetExecutable", "loaded_executable executable"},
	loadedExecutableExecute: {executeArgs{}, "LoadedExecutable_Execute",
		"executable options argument_lists num_devices num_args output_lists device_complete_events"},

	bufferDestroy:      {handleArgs{}, "Buffer_Destroy", "buffer"},
	bufferToHostBuffer: {downloadArgs{}, "Buffer_ToHostBuffer", "src host_layout dst dst_size event"},
	topologyCreate: {topologyCreateArgs{}, "TopologyDescription_Create",
		"topology_name topology_name_size create_options num_options topology"},
	topologyDestroy: {handleArgs{}, "TopologyDescription_Destroy", "topology"},
	topologyCompile: {topologyCompileArgs{}, "Compile", "topology program compile_options compile_options_size client executable"},
}

// assertions returns C that compiles only if the two structs agree. The Go one starts at that offset in the other.
func (m mirror) assertions(t *testing.T, start uintptr) (source string) {
	fields := strings.Fields(m.fields)
	var visit func(of reflect.Type, at uintptr)
	visit = func(of reflect.Type, at uintptr) {
		switch {
		case of == reflect.TypeFor[header]():
		case of.Kind() == reflect.Struct:
			for field := range of.Fields() {
				visit(field.Type, at+field.Offset)
			}
		case len(fields) == 0:
			t.Fatalf("%T has more fields than are listed for %s", m.value, m.name)
		default:
			source += fmt.Sprintf("_Static_assert(offsetof(PJRT_%s, %s) == %d, \"%[1]s.%[2]s\");\n", m.name, fields[0], at)
			fields = fields[1:]
		}
	}
	visit(reflect.TypeOf(m.value), start)
	if len(fields) > 0 {
		t.Fatalf("%T lacks %v of %s", m.value, fields, m.name)
	}
	return source
}

func TestStructsMirrorTheHeader(t *testing.T) {
	if !dl.Supported {
		t.Skip("only Linux has XLA")
	}
	compiler := tooltest.Need(t, "gcc", "install gcc")
	headers, _ := filepath.Glob(os.Getenv("VIRTUAL_ENV") + "/lib/python3*/site-packages/xla_plugins/*/include/pjrt_c_api.h")
	if len(headers) == 0 {
		tooltest.Missing(t, "PJRT's header is missing: pip install xla-cpu-pjrt, in the environment that VIRTUAL_ENV names")
	}
	const afterHeader = unsafe.Sizeof(header{})
	source := fmt.Sprintf("#include %q\n", headers[0]) +
		mirror{apiHead{}, "Api", "pjrt_api_version.major_version pjrt_api_version.minor_version"}.assertions(t, 0) +
		mirror{namedValue{}, "NamedValue", "name name_size type string_value value_size"}.assertions(t, 0) +
		mirror{program{}, "Program", "code code_size format format_size"}.assertions(t, afterHeader) +
		mirror{tiledLayout{}, "Buffer_MemoryLayout", "tiled.minor_to_major tiled.minor_to_major_size"}.assertions(t, afterHeader)
	for f, m := range calls {
		source += mirror{uintptr(0), "Api", "PJRT_" + m.name}.assertions(t, unsafe.Sizeof(apiHead{})+8*uintptr(f))
		m.name += "_Args"
		source += m.assertions(t, afterHeader)
	}
	check := exec.CommandContext(t.Context(), compiler, "-fsyntax-only", "-xc", "-")
	check.Stdin = strings.NewReader(source)
	if output, err := check.CombinedOutput(); err != nil {
		t.Errorf("%v:\n%s", err, output)
	}
}
