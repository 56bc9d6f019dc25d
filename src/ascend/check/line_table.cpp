#include "ascend/check/line_table.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <map>
#include <mutex>

#include "ascend/text.h"

namespace tegula::ascend {
namespace {

// A library's path and an offset in it, which stay true if it is unloaded.
using Key = std::pair<std::string, std::uintptr_t>;

std::map<Key, std::vector<Place>>& known_lines() {
  static std::map<Key, std::vector<Place>> lines;
  return lines;
}

Key key_of(std::uintptr_t return_address) {
  Dl_info info;
  link_map* library = nullptr;
  auto* address = reinterpret_cast<void*>(return_address);  // NOLINT(performance-no-int-to-ptr)
  if (dladdr1(address, &info, reinterpret_cast<void**>(&library), RTLD_DL_LINKMAP) == 0) return {};
  const std::string path = *library->l_name != 0 ? library->l_name : text("/proc/", getpid(), "/exe");
  return {path, return_address - 1 - library->l_addr};
}

// A mapping outlives its file's name, and unlike an open file counts against no small limit.
class KeptFiles {
 public:
  static KeptFiles& all() {
    static KeptFiles files;
    return files;
  }

  void add(const std::string& path) {
    const std::scoped_lock lock(mutex_);
    const int file = contents_.contains(path) ? -1 : open(path.c_str(), O_RDONLY | O_CLOEXEC);
    if (file < 0) return;
    const std::size_t bytes = lseek(file, 0, SEEK_END);
    const void* start = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, file, 0);
    if (start != MAP_FAILED) contents_[path] = {static_cast<const char*>(start), bytes};
    close(file);
  }

  // An open copy if the file is gone, and otherwise negative.
  int stand_in_for(const std::string& path) {
    const std::scoped_lock lock(mutex_);
    if (!contents_.contains(path) || access(path.c_str(), R_OK) == 0) return -1;
    const int copy = memfd_create("kernels", MFD_CLOEXEC);
    const std::string_view content = contents_[path];
    if (copy < 0 || ::write(copy, content.data(), content.size()) == std::ssize(content)) return copy;
    close(copy);
    return -1;
  }

 private:
  std::mutex mutex_;
  std::map<std::string, std::string_view> contents_;
};

// Empty if the program cannot be run.
std::string output_of(std::vector<std::string> words, int input) {
  std::vector<char*> arguments(words.size() + 1);
  for (std::size_t place = 0; place < words.size(); ++place) arguments[place] = words[place].data();
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return {};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  if (input >= 0) posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  pid_t child = 0;
  const bool has_started = posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ) == 0;
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);

  std::string output;
  std::array<char, 4096> piece;
  for (ssize_t count = 1; count > 0 || (count < 0 && errno == EINTR);) {
    count = ::read(ends[0], piece.data(), piece.size());
    if (count > 0) output.append(piece.data(), count);
  }
  close(ends[0]);
  if (has_started) waitpid(child, nullptr, 0);
  return output;
}

// Each address is a line of its own, followed by lines of "file:number".
void record(const std::string& library, const std::string& output) {
  std::istringstream lines(output);
  std::vector<Place>* places = nullptr;
  for (std::string line; std::getline(lines, line);) {
    const std::size_t colon = line.rfind(':');
    if (colon == std::string::npos) {
      places = &known_lines()[{library, std::strtoull(line.c_str(), nullptr, 16)}];
    } else if (const int number = std::strtol(&line[colon + 1], nullptr, 10); number > 0 && places != nullptr) {
      places->push_back({line.substr(0, colon), number});
    }
  }
}

}  // namespace

void keep_lines_of(std::uintptr_t code) { KeptFiles::all().add(key_of(code).first); }

void look_up_lines(std::span<const std::uintptr_t> return_addresses) {
  std::map<std::string, std::vector<std::string>> commands;
  for (const std::uintptr_t address : return_addresses) {
    const Key key = address == 0 ? Key{} : key_of(address);
    if (key.first.empty() || !known_lines().try_emplace(key).second) continue;
    std::vector<std::string>& command = commands[key.first];
    if (command.empty()) command = {"addr2line", "--addresses", "--inlines"};
    command.push_back(text(std::hex, key.second));
  }
  for (auto& [library, command] : commands) {
    const int copy = KeptFiles::all().stand_in_for(library);
    command.insert(command.begin() + 1, "--exe=" + (copy < 0 ? library : "/proc/self/fd/0"));
    record(library, output_of(command, copy));
    if (copy >= 0) close(copy);
  }
}

std::vector<Place> lines_of(std::uintptr_t return_address) {
  const auto found = return_address == 0 ? known_lines().end() : known_lines().find(key_of(return_address));
  if (found == known_lines().end()) return {};
  std::vector<Place> places = found->second;
  for (Place& place : places) place.return_address = return_address;
  return places;
}

}  // namespace tegula::ascend
