#include "data/audio/languages.h"

#include "data/readers/row.h"

namespace shardtune::data {
namespace {

constexpr std::string_view kLanguages =
    " af:afrikaans am:amharic ar:arabic as:assamese az:azerbaijani ba:bashkir be:belarusian "
    "bg:bulgarian bn:bengali bo:tibetan br:breton bs:bosnian ca:catalan ca:valencian cs:czech "
    "cy:welsh da:danish de:german el:greek en:english es:castilian es:spanish et:estonian "
    "eu:basque fa:persian fi:finnish fo:faroese fr:french gl:galician gu:gujarati ha:hausa "
    "haw:hawaiian he:hebrew hi:hindi hr:croatian ht:haitian ht:haitian_creole hu:hungarian "
    "hy:armenian id:indonesian is:icelandic it:italian ja:japanese jw:javanese ka:georgian "
    "kk:kazakh km:khmer kn:kannada ko:korean la:latin lb:letzeburgesch lb:luxembourgish "
    "ln:lingala lo:lao lt:lithuanian lv:latvian mg:malagasy mi:maori mk:macedonian ml:malayalam "
    "mn:mongolian mr:marathi ms:malay mt:maltese my:burmese my:myanmar ne:nepali nl:dutch "
    "nl:flemish nn:nynorsk no:norwegian oc:occitan pa:panjabi pa:punjabi pl:polish ps:pashto "
    "ps:pushto pt:portuguese ro:moldavian ro:moldovan ro:romanian ru:russian sa:sanskrit "
    "sd:sindhi si:sinhala si:sinhalese sk:slovak sl:slovenian sn:shona so:somali sq:albanian "
    "sr:serbian su:sundanese sv:swedish sw:swahili ta:tamil te:telugu tg:tajik th:thai "
    "tk:turkmen tl:tagalog tr:turkish tt:tatar uk:ukrainian ur:urdu uz:uzbek vi:vietnamese "
    "yi:yiddish yo:yoruba yue:cantonese zh:chinese zh:mandarin ";

}  // namespace

std::string language_code(std::string_view language) {
  if (language.starts_with("<|") && language.ends_with("|>")) {
    language = language.substr(2, language.size() - 4);
  }
  const std::string key = column_key(language);
  if (const size_t name = kLanguages.find(':' + key + ' '); name != std::string_view::npos) {
    const size_t code = kLanguages.rfind(' ', name) + 1;
    return std::string(kLanguages.substr(code, name - code));
  }
  const std::string code = key.substr(0, key.find('_'));
  return kLanguages.find(' ' + code + ':') != std::string_view::npos ? code : "";
}

}  // namespace shardtune::data
