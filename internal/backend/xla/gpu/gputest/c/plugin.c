// A mock of a GPU's plugin: XLA's CPU plugin, which MOCK_CPU_PLUGIN names, under the name in MOCK_PLATFORM. It prints the
// options of its client, and reports the memory that they ask for. PJRT's structs are handled as lists of words.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef long (*Function)(long *);
enum { version = 4, functions = 5, create = 10, platformName = 12, memoryStats = 34 };
enum { text, integer, list, real, boolean };
typedef struct { long size, extension; const char *name; long nameSize, kind, value, count; } Option;

static long api[512];
static Function realCreate;
static float fraction;

static long createClient(long *args) {
  Option *options = (Option *)args[2], count = {sizeof(Option), 0, "cpu_device_count", 16, integer, 0, 1};
  for (Option *o = options; o < options + args[3]; o++) {
    fprintf(stderr, "option %.*s", (int)o->nameSize, o->name);
    if (o->kind == text) fprintf(stderr, " %.*s", (int)o->count, (char *)o->value);
    if (o->kind == boolean) fprintf(stderr, " %s", (char)o->value ? "true" : "false");
    if (o->kind == real) fprintf(stderr, " %.3f", fraction = *(float *)&o->value);
    for (int i = 0; o->kind == list && i < o->count; i++) fprintf(stderr, " %ld", ((long *)o->value)[i]);
    if (o->kind == list) count.value = o->count;
    fprintf(stderr, "\n");
  }
  args[2] = (long)&count;
  args[3] = 1;
  return realCreate(args);
}

static long name(long *args) {
  args[3] = (long)getenv("MOCK_PLATFORM");
  args[4] = strlen(getenv("MOCK_PLATFORM"));
  return 0;
}

static long statistics(long *args) {
  enum { peak = 4, limit = 10 };
  args[peak] = 12345;
  args[limit] = fraction * (24000L << 20);
  args[peak + 1] = args[limit + 1] = 1;
  return 0;
}

void *GetPjrtApi(void) {
  long *original = ((long *(*)(void))dlsym(dlopen(getenv("MOCK_CPU_PLUGIN"), RTLD_LAZY), "GetPjrtApi"))();
  memcpy(api, original, original[0]);
  api[version] = (getenv("MOCK_OLD_PLUGIN") ? 70L : 115L) << 32;
  realCreate = (Function)api[functions + create];
  api[functions + create] = (long)createClient;
  api[functions + platformName] = (long)name;
  api[functions + memoryStats] = (long)statistics;
  return api;
}
