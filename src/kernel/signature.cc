#include "kernel/signature.h"

#include "toolchain/text.h"

namespace ranvier::jit {

using namespace toolchain;

namespace {

using Role = Parameter::Role;
constexpr int kTypeCount = static_cast<int>(DType::kBool) + 1;
constexpr const char* kTypeNames =
    "bool, int8 to int64, uint8 to uint64, float16, bfloat16, float32 and float64";

/// The attribute type that a C++ type stands for.
std::optional<DType> attribute_type(const std::string& type) {
  for (int i = kTypeCount;
       i-- > 0;) {  // Backwards, so that uint16_t is not read as a float's bits.
    if (type == cpp_type_of(static_cast<DType>(i))) return static_cast<DType>(i);
  }
  bool is_unsigned = false;
  std::string size;
  for (const std::string& word : split(type)) {
    is_unsigned |= word == "unsigned";
    if (!is_one_of(word, "signed unsigned int")) size += word;
  }
  if (type.empty()) return std::nullopt;
  if (size == "char") return is_unsigned ? DType::kUInt8 : DType::kInt8;
  if (size == "short") return is_unsigned ? DType::kUInt16 : DType::kInt16;
  if (size.empty()) return is_unsigned ? DType::kUInt32 : DType::kInt32;
  if (size == "longlong") return is_unsigned ? DType::kUInt64 : DType::kInt64;
  return std::nullopt;
}

Parameter parse_token(const std::string& function, const std::string& original) {
  const std::string token = normalize_token(original);
  if (token == "arg") return {Role::kArg};
  if (token == "ret") return {Role::kRet};
  if (token == "stream") return {Role::kStream};
  const size_t colon = token.find(':');
  const std::string name = token.starts_with("attr.") ? token.substr(5, colon - 5) : "";
  if (!is_identifier(name)) {
    refuse({"Function '", function, "': invalid token '", original,
            "'. Use arg, ret, stream, attr.<name> or attr.<name>:<type>."});
  }
  if (colon == std::string::npos) return {Role::kAttribute, name};
  for (int i = 0; i < kTypeCount; ++i) {
    const auto type = static_cast<DType>(i);
    if (token.substr(colon + 1) == name_of(type)) return {Role::kAttribute, name, type};
  }
  refuse({"Function '", function, "': invalid token '", original, "'. The attribute types are ",
          kTypeNames, "; pass a complex value as two attributes."});
}

void check_roles(const std::string& function, const std::vector<Parameter>& parameters) {
  if (parameters.size() > kMostParameters) {
    refuse({"Function '", function, "' has more than ", std::to_string(kMostParameters),
            " parameters; stack some of its arrays."});
  }
  bool has_result = false;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const Parameter& later = parameters[i];
    has_result |= later.role == Role::kRet;
    for (size_t j = 0; j < i; ++j) {
      if (later.role == Role::kStream && parameters[j].role == Role::kStream) {
        refuse({"Function '", function, "' has a duplicate 'stream'; it may have at most one."});
      }
      if (later.role == Role::kAttribute && later.name == parameters[j].name) {
        refuse({"Function '", function, "' has a duplicate attribute '", later.name, "'."});
      }
    }
  }
  if (!has_result) {
    refuse({"Function '", function,
            "' has no output. It needs at least one 'ret': a non-const Tensor parameter."});
  }
}

std::string place_of(const Declaration& declaration) {
  return cat({declaration.file, ":", std::to_string(declaration.line)});
}

std::string describe(const Declaration& declaration) {
  return cat({"Function '", declaration.qualified_name, "' (", place_of(declaration), ")"});
}

DType required_type(const Declaration& declaration, const DeclaredParameter& parameter) {
  const auto type = attribute_type(parameter.type);
  if (type && !parameter.name.empty()) return *type;
  if (type) {
    refuse({describe(declaration), ": a parameter of type '", parameter.type,
            "' has no name. Name it, or list the tokens."});
  }
  refuse({describe(declaration), ": parameter '", parameter.name, "' has the unsupported type '",
          parameter.type,
          "'. Pass arrays as Tensor, and scalars by value as bool, float, double or a fixed-width ",
          "integer; or give the type in a token, as in attr.n:int64."});
}

std::vector<Parameter> detect(const Declaration& declaration) {
  if (!declaration.returns_void) {
    refuse({describe(declaration), " must return void and write its results to Tensors."});
  }
  std::vector<Parameter> parameters;
  for (const DeclaredParameter& declared : declaration.parameters) {
    if (declared.is_tensor()) {
      parameters.push_back({declared.is_const ? Role::kArg : Role::kRet});
    } else if (declared.type == "cudaStream_t" ||
               (declared.name == "stream" && attribute_type(declared.type) == DType::kInt64)) {
      parameters.push_back({Role::kStream});
    } else {
      parameters.push_back({Role::kAttribute, declared.name, required_type(declaration, declared)});
    }
  }
  return parameters;
}

/// Either tensor may be const or not, but an input that is not and an output that is are swapped.
void check_directions(const Declaration& declaration, const std::vector<Parameter>& parameters) {
  const DeclaredParameter* mutable_input = nullptr;
  const DeclaredParameter* const_output = nullptr;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const DeclaredParameter& declared = declaration.parameters[i];
    if (!declared.is_tensor()) continue;
    if (parameters[i].role == Role::kArg && !declared.is_const) mutable_input = &declared;
    if (parameters[i].role == Role::kRet && declared.is_const) const_output = &declared;
  }
  if (mutable_input == nullptr || const_output == nullptr) return;
  refuse({describe(declaration), ": the tokens make the const '", const_output->name,
          "' an output and the non-const '", mutable_input->name,
          "' an input. Tokens follow the order of the parameters."});
}

/// Whether C++ would cut a value short, without a word, in passing it to the parameter.
bool truncates(DType given, DType parameter) {
  return is_integer(parameter) && (given == DType::kFloat32 || given == DType::kFloat64 ||
                                   size_of(given) > size_of(parameter));
}

/// Types the untyped attributes, and refuses tokens that C++ would accept with a wrong meaning.
void match(const Declaration& declaration, std::vector<Parameter>& parameters) {
  const std::vector<DeclaredParameter>& declared = declaration.parameters;
  const size_t count = parameters.size();
  if (count > declared.size() || (count < declared.size() && !declared[count].has_default)) {
    refuse({describe(declaration), " has ", std::to_string(declared.size()), " parameters but ",
            std::to_string(count), " tokens. Give one token for each parameter, in order."});
  }
  for (size_t i = 0; i < count; ++i) {
    Parameter& parameter = parameters[i];
    const auto type = attribute_type(declared[i].type);
    const bool wants_tensor = parameter.role == Role::kArg || parameter.role == Role::kRet;
    bool misplaced = wants_tensor ? type.has_value() : declared[i].is_tensor();
    if (parameter.role == Role::kStream)
      misplaced |= type && (size_of(*type) < 8 || !is_integer(*type));
    if (parameter.role == Role::kAttribute && parameter.name != declared[i].name) {
      for (const DeclaredParameter& other : declared) misplaced |= other.name == parameter.name;
    }
    if (misplaced) {
      refuse({describe(declaration), ": token ", std::to_string(i + 1), " does not fit parameter '",
              declared[i].name, "' of type '", declared[i].type,
              "'. Tokens follow the order of the parameters."});
    }
    if (parameter.role != Role::kAttribute) continue;
    if (!parameter.type && parameter.name != declared[i].name) {
      refuse({describe(declaration), " has no parameter '", parameter.name,
              "' to take a type from. Use the parameter's name, or write attr.", parameter.name,
              ":<type>."});
    }
    if (!parameter.type) parameter.type = required_type(declaration, declared[i]);
    const bool has_halves = parameter.type && is_half(*parameter.type);
    if (has_halves && ((type && is_floating(*type)) ||
                       is_one_of(declared[i].type, "half __half nv_bfloat16 __nv_bfloat16"))) {
      refuse({describe(declaration), ": the 16-bit float '", parameter.name,
              "' arrives as raw bits, so its parameter must be a uint16_t."});
    }
    // With the parameter's own type, a value that does not fit is refused at the call.
    if (type && parameter.type && !has_halves && truncates(*parameter.type, *type))
      parameter.type = type;
  }
  check_directions(declaration, parameters);
}

Signature resolve_among(const Function& function, std::vector<Parameter> parameters,
                        const std::vector<Declaration>& found, bool is_mentioned) {
  const Declaration* rival = nullptr;
  for (const Declaration& other : found) {
    if (other.parameters != found[0].parameters ||
        other.qualified_name != found[0].qualified_name) {
      rival = &other;
    }
  }
  if (!found.empty() && rival == nullptr) {
    if (found[0].is_device_kernel) {
      refuse({describe(found[0]), " is __global__. Export the host function that launches it."});
    }
    if (function.tokens) {
      match(found[0], parameters);
    } else {
      parameters = detect(found[0]);
      check_roles(function.name, parameters);
    }
    return {function.name, std::move(parameters), found[0]};
  }
  bool is_complete = function.tokens.has_value();
  for (const Parameter& p : parameters) is_complete &= p.role != Role::kAttribute || p.type;
  if (is_complete && is_mentioned) return {function.name, std::move(parameters), std::nullopt};
  if (rival != nullptr) {
    refuse({describe(found[0]), " is overloaded at ", place_of(*rival),
            ". Rename one, or list the tokens with a type for each attribute."});
  }
  refuse({"Cannot find function '", function.name, "' in the source. Define `void ", function.name,
          "(...)` outside any class."});
}

}  // namespace

const char* cpp_type_of(DType type) {
  constexpr const char* kTypes[] = {"uint16_t", "float",    "double",  "uint16_t", "int8_t",
                                    "int16_t",  "int32_t",  "int64_t", "uint8_t",  "uint16_t",
                                    "uint32_t", "uint64_t", "bool"};
  return kTypes[static_cast<int>(type)];
}

bool Signature::has(Role role) const {
  bool found = false;
  for (const Parameter& parameter : parameters) found |= parameter.role == role;
  return found;
}

std::string Signature::tokens() const {
  constexpr const char* kRoles[] = {"arg", "ret", "stream", "attr."};
  Strings words;
  for (const Parameter& parameter : parameters) {
    words.push_back(kRoles[static_cast<int>(parameter.role)] + parameter.name);
    if (parameter.type) words.back().append(":").append(name_of(*parameter.type));
  }
  return join(words, " ");
}

std::string normalize_token(std::string_view token) {
  if (token == "args") return "arg";
  if (token == "rets") return "ret";
  if (token == "ctx.stream") return "stream";
  return token.starts_with("attrs.") ? cat({"attr", token.substr(5)}) : std::string(token);
}

std::vector<Parameter> parse_tokens(const Function& function) {
  if (!is_identifier(function.name)) {
    refuse({"Invalid function name '", function.name,
            "': it must be a C++ identifier, without its namespace."});
  }
  std::vector<Parameter> parameters;
  if (!function.tokens) return parameters;
  for (const std::string& token : *function.tokens) {
    parameters.push_back(parse_token(function.name, token));
  }
  check_roles(function.name, parameters);
  return parameters;
}

std::vector<Function> annotated_functions(const Lexed& lexed) {
  std::vector<Function> functions;
  for (const Annotation& annotation : lexed.annotations) {
    const Strings words = split(annotation.text.substr(0, annotation.text.find("//")));
    Function function{words.empty() ? "" : words[0]};
    if (words.size() > 1) function.tokens.emplace(words.begin() + 1, words.end());
    try {
      parse_tokens(function);
    } catch (const Error& error) {
      refuse({"In the @BE annotation at ", lexed.files[annotation.file], ":",
              std::to_string(annotation.line), ": ", error.what()});
    }
    functions.push_back(std::move(function));
  }
  return functions;
}

std::optional<Signature> resolve(const Function& function, const Lexed& lexed, bool preprocessed) {
  std::vector<Parameter> parameters = parse_tokens(function);
  const std::vector<Declaration> found = find_declarations(lexed, function.name);
  if (preprocessed) {
    bool is_mentioned = false;
    for (const Token& token : lexed.tokens) is_mentioned |= token.text == function.name;
    return resolve_among(function, std::move(parameters), found, is_mentioned);
  }
  if (found.size() != 1 || found[0].uncertain) return std::nullopt;
  try {
    return resolve_among(function, std::move(parameters), found, true);
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace ranvier::jit
