#pragma once

#include <deque>

#include "ascend/check/trace.h"

namespace tegula::ascend {

// What a raised flag or a signal tells whoever waits for it.
struct Token {
  Clock clock;
  SiteId site = 0;
  Trace::EventId event = 0;
};

class Tokens {
 public:
  bool is_empty() const { return runs_.empty(); }
  const Token& oldest() const { return runs_.front().token; }

  void push(Token token) {
    if (runs_.size() < kMostKept) return runs_.push_back({std::move(token), 1});
    ++runs_.back().count;
  }

  Token pop() {
    Token token = runs_.front().token;
    if (--runs_.front().count == 0) runs_.pop_front();
    return token;
  }

 private:
  // Only a kernel that has been reported gets this far ahead. Its later tokens are merely counted.
  static constexpr std::size_t kMostKept = 2048;

  struct Run {
    Token token;
    std::uint64_t count;
  };

  std::deque<Run> runs_;
};

// A flag between two pipes, or the credits that other cores have given to one.
struct Counter {
  Tokens tokens;
  std::uint64_t given = 0, taken = 0;
  std::array<Moment, kMostUnconsumedSignals + 1> last_waits{};

  void give(Token token) {
    ++given;
    tokens.push(std::move(token));
  }

  Token take(Moment now) {
    last_waits[++taken % last_waits.size()] = now;
    return tokens.pop();
  }

  // Whether one more signal, with this clock of the receiver's block, is sure to find room on any schedule.
  bool has_room_for(const Clock& clock, std::uint32_t block) const {
    if (given < kMostUnconsumedSignals) return true;
    const std::uint64_t needed = given + 1 - kMostUnconsumedSignals;
    return taken >= needed && clock.has_seen(last_waits[needed % last_waits.size()], block);
  }
};

}  // namespace tegula::ascend
