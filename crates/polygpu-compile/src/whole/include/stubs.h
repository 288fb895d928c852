// What the rewritten source calls, in the place of kernels, launches and variables.

// The file's sources and options. The runtime also tells files apart by this address.
extern "C" __attribute__((visibility("hidden"))) const char POLYGPU_FILE[];

// The compiler spells a kernel's template arguments out in this function's name. The build finds that
// text in the object file, and the stub hands the same text to the runtime.
template <class...> struct polygpu_list;
template <auto> struct polygpu_value;
template <template <class...> class> struct polygpu_template;
template <class Record> static const char* polygpu_record() { return __PRETTY_FUNCTION__; }

namespace polygpu_host {

template <class Type> using Plain = std::remove_cv_t<std::remove_reference_t<Type>>;

// A class whose one member is a lambda's copy of `value`.
template <class Capture, class Value> Capture captured(Value&& value) {
    if constexpr (std::is_array_v<Plain<Value>>) {
        Capture copy;
        return memcpy((void*)&copy, value, sizeof value), copy;
    } else {
        return {std::forward<Value>(value)};
    }
}

// What is between `<<<` and `>>>`. It lives while the stub is called.
struct Configuration {
    static inline thread_local const Configuration* current;
    polygpu_cudart_shape shape;
    const Configuration* outer = current;

    __attribute__((always_inline)) Configuration(dim3 grid, dim3 block, size_t shared_bytes = 0, cudaStream_t stream = 0)
        : shape{grid, block, shared_bytes, polygpu_stream(stream), {}, false, false} { current = this; }
    ~Configuration() { current = outer; }
};

// A reference is passed as a pointer.
template <class Parameter> constexpr polygpu_cudart_parameter parameter() {
    using Type = std::conditional_t<std::is_reference_v<Parameter>, std::add_pointer_t<Parameter>, Parameter>;
    enum Kind : unsigned { number, pointer_to_const, pointer, structure, empty };
    auto kind = std::is_pointer_v<Type> ? std::is_const_v<std::remove_pointer_t<Type>> ? pointer_to_const : pointer
                : std::is_empty_v<Type> ? empty : std::is_floating_point_v<Type> ? number : structure;
    return {kind, sizeof(Type)};
}

// Each file has its own, since it names the file.
namespace {

template <class Pointer, Pointer Stub, int Index, class Arguments> struct Kernel;

template <class... Parameters, void (*Stub)(Parameters...), int Index, class Arguments>
struct Kernel<void (*)(Parameters...), Stub, Index, Arguments> {
    static constexpr polygpu_cudart_parameter parameters[] = {parameter<Parameters>()..., {}};
    static inline const polygpu_cudart_kernel description = {
        POLYGPU_FILE, (const void*)Stub, polygpu_record<polygpu_list<polygpu_value<Index>, Arguments, void (*)(Parameters...)>>,
        parameters, sizeof...(Parameters)};
    static inline const bool is_registered = (polygpu_cudart_register_kernel(&description), true);

    template <class... Values> static void launch(Values&... values) {
        (void)&is_registered;
        Addresses<Parameters...> addresses(values...);
        const Configuration* configuration = Configuration::current;
        polygpu_cudart_launch(nullptr, &description, configuration ? &configuration->shape : nullptr, addresses.each);
    }
};

template <class Type> bool variable(const Type& shadow, const char* name) {
    return polygpu_cudart_register_variable(POLYGPU_FILE, polygpu_symbol<Type>(shadow), name), true;
}

template <class Type> Type& managed(Type& initial, const char* pointer) {
    return *(Type*)polygpu_cudart_register_managed(POLYGPU_FILE, polygpu_symbol<Type>(initial), sizeof initial, pointer);
}

}  // namespace
}  // namespace polygpu_host
