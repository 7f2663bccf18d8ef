// Tells torch that there are two devices. It is C++ because the engine calls it from noexcept
// code: with torch's Python guard, any hook that raises on a device thread aborts the process.
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <chrono>

namespace {
using namespace c10;
using Clock = std::chrono::steady_clock;

bool was_counted = false;

struct Guard : impl::DeviceGuardImplInterface {
  static constexpr DeviceType kType = DeviceType::PrivateUse1;
  static thread_local DeviceIndex current;

  DeviceType type() const override { return kType; }
  DeviceIndex deviceCount() const noexcept override {
    was_counted = true;
    return 2;
  }
  Device getDevice() const override { return Device(kType, current); }
  void setDevice(Device device) const override { uncheckedSetDevice(device); }
  void uncheckedSetDevice(Device device) const noexcept override {
    if (device.index() >= 0) current = device.index();
  }
  Device exchangeDevice(Device device) const override {
    Device previous = getDevice();
    setDevice(device);
    return previous;
  }

  // Work is done as it is issued, so there is one stream and nothing to wait for.
  Stream getStream(Device device) const noexcept override {
    return Stream(Stream::DEFAULT, device.has_index() ? device : Device(kType, current));
  }
  Stream getDefaultStream(Device device) const override { return getStream(device); }
  Stream exchangeStream(Stream stream) const noexcept override { return getStream(stream.device()); }
  bool queryStream(const Stream&) const override { return true; }
  void synchronizeStream(const Stream&) const override {}
  void synchronizeDevice(const DeviceIndex) const override {}

  // An event is the moment at which it was recorded.
  void record(void** event, const Stream&, const DeviceIndex, const EventFlag) const override {
    if (*event == nullptr) *event = new Clock::time_point;
    *static_cast<Clock::time_point*>(*event) = Clock::now();
  }
  void destroyEvent(void* event, const DeviceIndex) const noexcept override {
    delete static_cast<Clock::time_point*>(event);
  }
  double elapsedTime(void* start, void* end, const DeviceIndex) const override {
    auto span = *static_cast<Clock::time_point*>(end) - *static_cast<Clock::time_point*>(start);
    return std::chrono::duration<double, std::milli>(span).count();
  }
  void block(void*, const Stream&) const override {}
  bool queryEvent(void*) const override { return true; }
  void synchronizeEvent(void*) const override {}
};
thread_local DeviceIndex Guard::current = 0;

auto& registered() {
  return impl::device_guard_impl_registry[static_cast<size_t>(Guard::kType)];
}
}  // namespace

extern "C" bool add_devices() {
  if (registered().load() != nullptr) return false;
  registered().store(new Guard);
  return true;
}
extern "C" void remove_devices() { registered().store(nullptr); }
extern "C" bool devices_were_counted() { return was_counted; }
