#include <regex>

bool matches(const std::string &narrow, const std::wstring &wide) {
    return std::regex_match(narrow, std::regex("a+")) && std::regex_search(wide, std::wregex(L"b*"));
}
