#pragma once

#include "data/records/record.h"
#include "files/json.h"

// One message of a record, brought into the form that chat templates read.
namespace lockstep {

struct ReadMessage {
  OrderedJson message;
  bool is_learnt = true;  // by its flags
};

// With role and content, as OpenAI has it, or with ShareGPT's from and value.
ReadMessage message_in(const Field& field);
ReadMessage first_edition_message(const Field& field);
void refuse_in_first_edition(const Field& tools);

// A text in lower case, or other JSON as written: false and a table's "False" are one word.
std::string word_in(const Field& field);
// true, false, 1 or 0.
bool flag_in(const Field& flag);
// Whether it is there, and neither blank nor an empty list.
bool is_filled(const Field& field);
// The list or object that a string holds; null if it is blank or says null.
OrderedJson spelled_by(const Field& field);
// {"type": "function", "function": ...} around a function or a call that lacks it.
OrderedJson with_function(OrderedJson bare);

}  // namespace lockstep
