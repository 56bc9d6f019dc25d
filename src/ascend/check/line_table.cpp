#include "ascend/check/line_table.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <map>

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

// Empty if the program cannot be run.
std::string output_of(std::vector<std::string> words) {
  std::vector<char*> arguments(words.size() + 1);
  for (std::size_t place = 0; place < words.size(); ++place) arguments[place] = words[place].data();
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return {};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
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

void look_up_lines(std::span<const std::uintptr_t> return_addresses) {
  std::map<std::string, std::vector<std::string>> commands;
  for (const std::uintptr_t address : return_addresses) {
    const Key key = address == 0 ? Key{} : key_of(address);
    if (key.first.empty() || !known_lines().try_emplace(key).second) continue;
    std::vector<std::string>& command = commands[key.first];
    if (command.empty()) command = {"addr2line", "--addresses", "--inlines", "--exe=" + key.first};
    command.push_back(text(std::hex, key.second));
  }
  for (const auto& [library, command] : commands) record(library, output_of(command));
}

std::vector<Place> lines_of(std::uintptr_t return_address) {
  const auto found = return_address == 0 ? known_lines().end() : known_lines().find(key_of(return_address));
  if (found == known_lines().end()) return {};
  std::vector<Place> places = found->second;
  for (Place& place : places) place.return_address = return_address;
  return places;
}

}  // namespace tegula::ascend
