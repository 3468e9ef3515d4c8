// A call from XLA, with checks of what it brings. XLA's own C++ wrapper takes seconds to compile,
// and users wait for that, so this is on its C interface.
#pragma once

#include <stdint.h>
#include <string.h>

#include "xla/ffi/api/c_api.h"

using Index = int64_t;

// An array. Its leading axes, one for each vmap around the call, count as one axis of members.
class Array {
 public:
  Array(void* buffer, Index member_axes)
      : buffer_(static_cast<XLA_FFI_Buffer*>(buffer)), member_axes_(member_axes) {}

  Index members() const { return product(0, member_axes_); }
  Index size_of_each() const { return product(member_axes_, buffer_->rank); }

  // Of an axis of one member's array, or -1 if there is none.
  Index length(Index axis) const {
    return member_axes_ + axis < buffer_->rank ? buffer_->dims[member_axes_ + axis] : -1;
  }

  template <class... Lengths>
  bool is(XLA_FFI_DataType type, Index n_members, Lengths... shape) const {
    [[maybe_unused]] Index axis = 0;
    return buffer_->dtype == type && buffer_->rank == member_axes_ + Index(sizeof...(shape)) &&
           members() == n_members && ((length(axis++) == shape) && ...);
  }

  // Whether each member has so many floats, in any shape.
  bool has_floats(Index n_members, Index size) const {
    return buffer_->dtype == XLA_FFI_DataType_F32 && buffer_->rank >= member_axes_ &&
           members() == n_members && size_of_each() == size;
  }

  template <class T = float>
  T* of(Index member) const {
    return static_cast<T*>(buffer_->data) + member * size_of_each();
  }

 private:
  Index product(Index first, Index stop) const {
    Index size = 1;
    for (Index axis = first; axis < stop && axis < buffer_->rank; axis++)
      size *= buffer_->dims[axis];
    return size;
  }

  XLA_FFI_Buffer* buffer_;
  Index member_axes_;
};

constexpr XLA_FFI_DataType kFloat = XLA_FFI_DataType_F32, kInt = XLA_FFI_DataType_S32,
                           kWord = XLA_FFI_DataType_U32, kFlag = XLA_FFI_DataType_PRED;

class Call {
 public:
  explicit Call(const XLA_FFI_CallFrame* frame)
      : frame_(frame), member_axes_(setting("member_axes")) {}

  Index n_arguments() const { return frame_->args.size; }
  Index n_results() const { return frame_->rets.size; }
  Array argument(Index nth) const { return Array(frame_->args.args[nth], member_axes_); }
  Array result(Index nth) const { return Array(frame_->rets.rets[nth], member_axes_); }

  // The int32 attribute of that name, or -1 if there is none.
  Index setting(const char* name) const {
    const XLA_FFI_Attrs& all = frame_->attrs;
    for (Index nth = 0; nth < all.size; nth++) {
      const XLA_FFI_ByteSpan& its = *all.names[nth];
      if (its.len != strlen(name) || memcmp(its.ptr, name, its.len) != 0) continue;
      const auto* scalar = static_cast<const XLA_FFI_Scalar*>(all.attrs[nth]);
      if (all.types[nth] == XLA_FFI_AttrType_SCALAR && scalar->dtype == kInt)
        return *static_cast<const int32_t*>(scalar->value);
    }
    return -1;
  }

 private:
  const XLA_FFI_CallFrame* frame_;
  Index member_axes_;
};

// A kernel gives null, or what is wrong with its call. It checks all before it writes anything.
using Problem = const char*;

inline XLA_FFI_Error* answer(XLA_FFI_CallFrame* frame, Problem (*kernel)(Call)) {
  auto* const extension = frame->extension_start;
  if (extension && extension->type == XLA_FFI_Extension_Metadata) {  // as it is registered
    XLA_FFI_Metadata& metadata =
        *reinterpret_cast<XLA_FFI_Metadata_Extension*>(extension)->metadata;
    metadata.api_version = {XLA_FFI_Api_Version_STRUCT_SIZE, nullptr, XLA_FFI_API_MAJOR,
                            XLA_FFI_API_MINOR};
    metadata.traits = 0;
    return nullptr;
  }
  const Call call(frame);
  const Problem problem = call.setting("member_axes") < 0 ? "member_axes is missing" : kernel(call);
  if (!problem) return nullptr;
  XLA_FFI_Error_Create_Args error = {XLA_FFI_Error_Create_Args_STRUCT_SIZE, nullptr, problem,
                                     XLA_FFI_Error_Code_INVALID_ARGUMENT};
  return frame->api->XLA_FFI_Error_Create(&error);
}

#define EXPORT_KERNEL(kernel)                                                        \
  extern "C" __attribute__((visibility("default"))) XLA_FFI_Error* jaxtune_##kernel( \
      XLA_FFI_CallFrame* frame) {                                                    \
    return answer(frame, kernel);                                                    \
  }
