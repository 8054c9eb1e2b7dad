#include "core/build_id.h"

#include <link.h>

#include <algorithm>
#include <cstdint>
#include <span>

#include "core/error.h"
#include "core/math.h"

namespace shardtune {
namespace {

using Segment = ElfW(Phdr);
using NoteHeader = ElfW(Nhdr);

std::string id_among_notes(uintptr_t at, const Segment& notes) {
  const auto padded = [&](int64_t bytes) {
    return round_up(bytes, static_cast<int64_t>(notes.p_align));
  };
  for (const uintptr_t end = at + notes.p_memsz; at < end;) {
    const auto* note = reinterpret_cast<const NoteHeader*>(at);
    at += padded(int64_t{sizeof *note} + note->n_namesz);
    if (note->n_type == NT_GNU_BUILD_ID) return {reinterpret_cast<const char*>(at), note->n_descsz};
    at += padded(note->n_descsz);
  }
  return "";
}

int read_own_id(dl_phdr_info* file, size_t /*size*/, void* result) {
  const std::span segments(file->dlpi_phdr, file->dlpi_phnum);
  const uintptr_t here = reinterpret_cast<uintptr_t>(&read_own_id) - file->dlpi_addr;
  if (std::ranges::none_of(segments, [&](const Segment& segment) {
        return segment.p_type == PT_LOAD && here - segment.p_vaddr < segment.p_memsz;
      }))
    return 0;
  for (const Segment& segment : segments) {
    if (segment.p_type == PT_NOTE)
      *static_cast<std::string*>(result) +=
          id_among_notes(file->dlpi_addr + segment.p_vaddr, segment);
  }
  return 1;
}

}  // namespace

std::string build_id() {
  std::string id;
  dl_iterate_phdr(read_own_id, &id);
  ST_ASSERT(!id.empty());
  return id;
}

}  // namespace shardtune
