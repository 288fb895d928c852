// Of thrust, only its two prefix sums over plain device memory, with which launchers make offsets.
// They are computed on the host. Like thrust's own, they return when the result is there.
#pragma once
#include <stdexcept>
#include <vector>

namespace thrust {

template <class Type> class device_ptr {
    Type* address;

public:
    explicit device_ptr(Type* address = nullptr) : address(address) {}
    Type* get() const { return address; }
    device_ptr operator+(ptrdiff_t count) const { return device_ptr(address + count); }
    ptrdiff_t operator-(device_ptr other) const { return address - other.address; }
};

template <class Type> device_ptr<Type> device_pointer_cast(Type* address) { return device_ptr<Type>(address); }
template <class Type> Type* raw_pointer_cast(device_ptr<Type> pointer) { return pointer.get(); }
template <class Type> Type* raw_pointer_cast(Type* address) { return address; }

namespace {

struct polygpu_policy {
    cudaStream_t stream;
    polygpu_policy on(cudaStream_t stream) const { return {stream}; }
};
constexpr polygpu_policy device = {};

// `step` takes a value, and gives what is to stand in its place.
template <class From, class To, class Step> To polygpu_scan(cudaStream_t stream, From first, From last, To result, Step step) {
    auto check = [](cudaError_t error) { if (error) throw std::runtime_error(cudaGetErrorString(error)); };
    size_t count = last - first;
    std::vector<polygpu_host::Plain<decltype(*raw_pointer_cast(first))>> values(count);
    std::vector<polygpu_host::Plain<decltype(*raw_pointer_cast(result))>> sums(count);
    check(cudaMemcpyAsync(values.data(), raw_pointer_cast(first), count * sizeof values[0], cudaMemcpyDeviceToHost, stream));
    for (size_t index = 0; index < count; index++) sums[index] = step(values[index]);
    check(cudaMemcpyAsync(raw_pointer_cast(result), sums.data(), count * sizeof sums[0], cudaMemcpyHostToDevice, stream));
    check(cudaStreamSynchronize(stream));
    return result + count;
}

template <class From, class To> To inclusive_scan(polygpu_policy policy, From first, From last, To result) {
    polygpu_host::Plain<decltype(*raw_pointer_cast(first))> sum = {};
    return polygpu_scan(policy.stream, first, last, result, [&](auto value) { return sum += value; });
}

template <class From, class To, class Sum = polygpu_host::Plain<decltype(*raw_pointer_cast(From()))>>
To exclusive_scan(polygpu_policy policy, From first, From last, To result, Sum sum = {}) {
    return polygpu_scan(policy.stream, first, last, result, [&](auto value) { return std::exchange(sum, sum + value); });
}

template <class Type, class To> To inclusive_scan(device_ptr<Type> first, device_ptr<Type> last, To result) {
    return inclusive_scan(device, first, last, result);
}

template <class Type, class To, class Sum = polygpu_host::Plain<Type>>
To exclusive_scan(device_ptr<Type> first, device_ptr<Type> last, To result, Sum sum = {}) {
    return exclusive_scan(device, first, last, result, sum);
}

}  // namespace

namespace cuda { constexpr polygpu_policy par = {}, par_nosync = {}; }

}  // namespace thrust
