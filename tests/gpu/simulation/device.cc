// A pluggable device that TensorFlow takes for a GPU. Everything that it is asked to do is done at once.
//
//   SIMULATED_GPUS=N          how many there are; 1 if unset
//   SIMULATED_GPU_COPIES=F    append a line to the file F for each copy: its direction and its bytes
//   SIMULATED_GPU_NO_BFC=1    do without TensorFlow's BFC allocator, as a plugin may

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "memory.h"
#include "tensorflow/c/experimental/stream_executor/stream_executor.h"

struct SP_Stream_st {};
struct SP_Event_st {};
struct SP_Timer_st {};

namespace {

constexpr uint64_t kBytesOfEachGpu = uint64_t{1} << 30;
constexpr uint64_t kBytesInAll = 4 * kBytesOfEachGpu;
constexpr uint64_t kAlignment = 256;

// TensorFlow gets addresses in `sealed`, which cannot be read or written, so host code that touches a GPU's tensor
// crashes as it would on hardware. The bytes are at the same offset in `contents`.
char* sealed;
char* contents;
std::atomic<uint64_t> bytes_given{0};

char* Reserve(int protection) {
  return static_cast<char*>(mmap(nullptr, kBytesInAll, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
}

uint64_t Aligned(uint64_t bytes) { return (bytes + kAlignment - 1) / kAlignment * kAlignment; }

void* BytesOf(const SP_DeviceMemoryBase* memory) { return simulation::Readable(memory->opaque); }

void Copy(const char* direction, void* to, const void* from, uint64_t bytes) {
  std::memcpy(to, from, bytes);
  if (const char* path = std::getenv("SIMULATED_GPU_COPIES")) {
    FILE* log = std::fopen(path, "a");
    std::fprintf(log, "%s %lu\n", direction, bytes);
    std::fclose(log);
  }
}

// Fits any callback that returns nothing.
constexpr auto kNothingToDo = [](auto...) {};

void AddMemory(SP_StreamExecutor* gpu) {
  gpu->allocate = [](const SP_Device*, uint64_t bytes, int64_t, SP_DeviceMemoryBase* memory) {
    const uint64_t offset = bytes_given.fetch_add(Aligned(bytes));
    memory->struct_size = SP_DEVICE_MEMORY_BASE_STRUCT_SIZE;
    memory->opaque = offset + bytes <= kBytesInAll ? sealed + offset : nullptr;
    memory->size = bytes;
  };
  gpu->deallocate = kNothingToDo;  // no test runs for long enough to need an address twice
  gpu->host_memory_allocate = [](const SP_Device*, uint64_t bytes) {
    return std::aligned_alloc(kAlignment, Aligned(bytes));
  };
  gpu->host_memory_deallocate = [](const SP_Device*, void* memory) { std::free(memory); };
  gpu->get_allocator_stats = [](const SP_Device*, SP_AllocatorStats*) -> TF_Bool { return false; };
  gpu->device_memory_usage = [](const SP_Device*, int64_t* unused, int64_t* total) -> TF_Bool {
    *unused = *total = kBytesOfEachGpu;
    return true;
  };
  gpu->mem_zero = [](const SP_Device*, SP_Stream, SP_DeviceMemoryBase* memory, uint64_t bytes, TF_Status*) {
    std::memset(BytesOf(memory), 0, bytes);
  };
  gpu->memset = [](const SP_Device*, SP_Stream, SP_DeviceMemoryBase* memory, uint8_t value, uint64_t bytes,
                   TF_Status*) { std::memset(BytesOf(memory), value, bytes); };
  gpu->memset32 = [](const SP_Device*, SP_Stream, SP_DeviceMemoryBase* memory, uint32_t value, uint64_t bytes,
                     TF_Status*) { std::fill_n(static_cast<uint32_t*>(BytesOf(memory)), bytes / 4, value); };
}

void ToHost(const SP_Device*, void* to, const SP_DeviceMemoryBase* from, uint64_t bytes, TF_Status*) {
  Copy("to-host", to, BytesOf(from), bytes);
}

void ToDevice(const SP_Device*, SP_DeviceMemoryBase* to, const void* from, uint64_t bytes, TF_Status*) {
  Copy("to-device", BytesOf(to), from, bytes);
}

void BetweenDevices(const SP_Device*, SP_DeviceMemoryBase* to, const SP_DeviceMemoryBase* from, uint64_t bytes,
                    TF_Status*) {
  Copy("between-devices", BytesOf(to), BytesOf(from), bytes);
}

void AddCopies(SP_StreamExecutor* gpu) {
  gpu->sync_memcpy_dtoh = ToHost;
  gpu->sync_memcpy_htod = ToDevice;
  gpu->sync_memcpy_dtod = BetweenDevices;
  gpu->memcpy_dtoh = [](const SP_Device* device, SP_Stream, auto... rest) { ToHost(device, rest...); };
  gpu->memcpy_htod = [](const SP_Device* device, SP_Stream, auto... rest) { ToDevice(device, rest...); };
  gpu->memcpy_dtod = [](const SP_Device* device, SP_Stream, auto... rest) { BetweenDevices(device, rest...); };
}

// Nothing is ever pending, so streams, events and timers are mere tokens.
void AddStreams(SP_StreamExecutor* gpu) {
  gpu->create_stream = [](const SP_Device*, SP_Stream* stream, TF_Status*) { *stream = new SP_Stream_st; };
  gpu->destroy_stream = [](const SP_Device*, SP_Stream stream) { delete stream; };
  gpu->create_event = [](const SP_Device*, SP_Event* event, TF_Status*) { *event = new SP_Event_st; };
  gpu->destroy_event = [](const SP_Device*, SP_Event event) { delete event; };
  gpu->create_timer = [](const SP_Device*, SP_Timer* timer, TF_Status*) { *timer = new SP_Timer_st; };
  gpu->destroy_timer = [](const SP_Device*, SP_Timer timer) { delete timer; };
  gpu->get_event_status = [](const SP_Device*, SP_Event) { return SE_EVENT_COMPLETE; };
  gpu->host_callback = [](const SP_Device*, SP_Stream, SE_StatusCallbackFn callback, void* argument) -> TF_Bool {
    TF_Status* status = TF_NewStatus();
    callback(argument, status);
    TF_DeleteStatus(status);
    return true;
  };
  gpu->create_stream_dependency = kNothingToDo;
  gpu->get_stream_status = kNothingToDo;
  gpu->record_event = kNothingToDo;
  gpu->wait_for_event = kNothingToDo;
  gpu->start_timer = kNothingToDo;
  gpu->stop_timer = kNothingToDo;
  gpu->block_host_for_event = kNothingToDo;
  gpu->block_host_until_done = kNothingToDo;
  gpu->synchronize_all_activity = kNothingToDo;
}

void AddPlatform(SP_PlatformFns* platform) {
  platform->struct_size = SP_PLATFORM_FNS_STRUCT_SIZE;
  platform->get_device_count = [](const SP_Platform*, int* count, TF_Status*) {
    const char* wanted = std::getenv("SIMULATED_GPUS");
    *count = wanted ? std::atoi(wanted) : 1;
  };
  platform->create_device = [](const SP_Platform*, SE_CreateDeviceParams* params, TF_Status*) {
    params->device->struct_size = SP_DEVICE_STRUCT_SIZE;
    params->device->ordinal = params->ordinal;
    params->device->hardware_name = "simulated GPU";
  };
  platform->create_device_fns = [](const SP_Platform*, SE_CreateDeviceFnsParams* params, TF_Status*) {
    params->device_fns->struct_size = SP_DEVICE_FNS_STRUCT_SIZE;
  };
  platform->create_stream_executor = [](const SP_Platform*, SE_CreateStreamExecutorParams* params, TF_Status*) {
    params->stream_executor->struct_size = SP_STREAMEXECUTOR_STRUCT_SIZE;
    AddMemory(params->stream_executor);
    AddCopies(params->stream_executor);
    AddStreams(params->stream_executor);
  };
  platform->create_timer_fns = [](const SP_Platform*, SP_TimerFns* timer, TF_Status*) {
    timer->struct_size = SP_TIMER_FNS_STRUCT_SIZE;
    timer->nanoseconds = [](SP_Timer) -> uint64_t { return 0; };
  };
  platform->destroy_device = kNothingToDo;
  platform->destroy_device_fns = kNothingToDo;
  platform->destroy_stream_executor = kNothingToDo;
  platform->destroy_timer_fns = kNothingToDo;
}

}  // namespace

void* simulation::Readable(const void* pointer) {
  char* address = static_cast<char*>(const_cast<void*>(pointer));
  const bool is_on_gpu = sealed <= address && address < sealed + kBytesInAll;
  return is_on_gpu ? contents + (address - sealed) : address;
}

void SE_InitPlugin(SE_PlatformRegistrationParams* params, TF_Status*) {
  sealed = Reserve(PROT_NONE);
  contents = Reserve(PROT_READ | PROT_WRITE);
  params->platform->struct_size = SP_PLATFORM_STRUCT_SIZE;
  params->platform->name = "SIMULATED";
  params->platform->type = "GPU";
  params->platform->use_bfc_allocator = std::getenv("SIMULATED_GPU_NO_BFC") == nullptr;
  AddPlatform(params->platform_fns);
  params->destroy_platform = kNothingToDo;
  params->destroy_platform_fns = kNothingToDo;
}
